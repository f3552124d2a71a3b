//! How a template is to be read: its delimiters and what becomes of its white space.

use minijinja::syntax::SyntaxConfig;
use serde_json::Value;

use super::{boolean, source, text_of};

/// What a `#jinja2:` header, and the `template` module's arguments of the same names, can set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Syntax {
    /// The start and end of expressions, statements and comments.
    pub(super) delimiters: [[String; 2]; 3],
    pub(super) newline: String,
    keeps_last_newline: bool,
    pub(super) trim_blocks: bool,
    lstrip_blocks: bool,
    line_statement: Option<String>,
    line_comment: Option<String>,
}

impl Default for Syntax {
    fn default() -> Self {
        Self {
            delimiters: [["{{", "}}"], ["{%", "%}"], ["{#", "#}"]]
                .map(|pair| pair.map(String::from)),
            newline: "\n".to_owned(),
            keeps_last_newline: false,
            trim_blocks: true,
            lstrip_blocks: false,
            line_statement: None,
            line_comment: None,
        }
    }
}

impl Syntax {
    /// Sets an option by Jinja's name for it, such as `lstrip_blocks`.
    pub(crate) fn set(&mut self, name: &str, value: &Value) -> Result<(), String> {
        let text = text_of(value);
        let flag = || boolean(value).ok_or(format!("`{name}` must be true or false"));
        let filled = Some(text.clone()).filter(|text| !text.is_empty());
        let delimiter = || filled.clone().ok_or(format!("`{name}` cannot be empty"));
        let [variable, block, comment] = &mut self.delimiters;
        match name {
            "variable_start_string" => variable[0] = delimiter()?,
            "variable_end_string" => variable[1] = delimiter()?,
            "block_start_string" => block[0] = delimiter()?,
            "block_end_string" => block[1] = delimiter()?,
            "comment_start_string" => comment[0] = delimiter()?,
            "comment_end_string" => comment[1] = delimiter()?,
            "trim_blocks" => self.trim_blocks = flag()?,
            "lstrip_blocks" => self.lstrip_blocks = flag()?,
            "keep_trailing_newline" => self.keeps_last_newline = flag()?,
            "line_statement_prefix" => self.line_statement = filled,
            "line_comment_prefix" => self.line_comment = filled,
            "newline_sequence" => match source::unescape(&text).as_str() {
                newline @ ("\n" | "\r" | "\r\n") => self.newline = newline.to_owned(),
                _ => return Err(r"`newline_sequence` must be \n, \r or \r\n".to_owned()),
            },
            _ => return Err(format!("Jinja has no option `{name}`")),
        }
        Ok(())
    }

    /// Applies the header that `text` starts with, if any, and gives the text after it.
    pub(super) fn read_header<'a>(&mut self, text: &'a str) -> Result<Option<&'a str>, String> {
        let Some(rest) = text.strip_prefix("#jinja2:") else {
            return Ok(None);
        };
        let (header, body) = rest
            .split_once('\n')
            .ok_or("nothing follows the `#jinja2:` header")?;
        for setting in header.split(',') {
            let malformed = "a `#jinja2:` header holds `name: value` pairs, with commas between";
            let (name, value) = setting.split_once(':').ok_or(malformed)?;
            let value = value.trim();
            let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
            let value = match unquoted('"').or(unquoted('\'')) {
                Some(text) => source::unescape(text).into(),
                None if value == "None" => Value::Null,
                None => value.into(),
            };
            self.set(name.trim(), &value)?;
        }
        Ok(Some(body))
    }

    pub(super) fn config(&self) -> Result<SyntaxConfig, minijinja::Error> {
        let [[a, b], [c, d], [e, f]] = self.delimiters.clone();
        let mut builder = SyntaxConfig::builder();
        builder
            .variable_delimiters(a, b)
            .block_delimiters(c, d)
            .comment_delimiters(e, f);
        builder
            .trim_blocks(self.trim_blocks)
            .lstrip_blocks(self.lstrip_blocks);
        if let Some(prefix) = self.line_statement.clone() {
            builder.line_statement_prefix(prefix);
        }
        if let Some(prefix) = self.line_comment.clone() {
            builder.line_comment_prefix(prefix);
        }
        builder
            .keep_trailing_newline(self.keeps_last_newline)
            .build()
    }
}
