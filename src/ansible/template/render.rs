//! What can be evaluated in a scope.

use serde_json::Value;

use super::engine::Form;
use super::evaluation::Evaluation;
use super::scope::Entry;
use super::{Error, Scope, Syntax, check, convert, is_template, lookups, missing, print};
use crate::base::problem::{Location, Problem};

impl Scope {
    /// The items of a `with_NAME` loop. `terms` is the keyword's value as it was written.
    pub fn lookup(
        &self,
        name: &str,
        terms: &Value,
        origin: &Location,
    ) -> Result<Vec<Value>, Error> {
        self.lookup_for("", name, terms, origin)
    }

    /// Like [`Self::lookup`], for a task that runs `module`: `with_first_found` looks in `vars/`
    /// for `include_vars` and in `templates/` for `template`.
    pub(crate) fn lookup_for(
        &self,
        module: &str,
        name: &str,
        terms: &Value,
        origin: &Location,
    ) -> Result<Vec<Value>, Error> {
        let items = Evaluation::start(self, Some(origin), terms, |evaluation| {
            let terms = evaluation.resolve(terms, Some(origin), &[]);
            let items = lookups::for_loop(&evaluation, name, terms, module)?;
            items
                .iter()
                .map(convert::to_json)
                .collect::<Result<Vec<_>, _>>()
        })?;
        Ok(items
            .into_iter()
            .filter_map(convert::without_omitted)
            .collect())
    }

    /// Renders a template to text. `origin` is where its first line is.
    pub(crate) fn render(&self, template: &str, origin: &Location) -> Result<String, Problem> {
        Ok(self.render_file(template, origin)?)
    }

    /// Like [`Self::render`], but tells what a plan cannot know from what is wrong.
    pub(crate) fn render_file(&self, template: &str, origin: &Location) -> Result<String, Error> {
        self.render_with(template, origin, &Syntax::default())
    }

    /// Like [`Self::render_file`], with other delimiters or rules for white space.
    pub(crate) fn render_with(
        &self,
        template: &str,
        origin: &Location,
        syntax: &Syntax,
    ) -> Result<String, Error> {
        Evaluation::start(self, Some(origin), template, |mut evaluation| {
            (evaluation.is_file, evaluation.syntax) = (true, syntax.clone().into());
            match evaluation.run(Form::File, template, Some(origin))? {
                nothing if nothing.is_none() || convert::is_omit(&nothing) => Ok(String::new()),
                value => print::output(&value),
            }
        })
    }

    /// The rendered value of a variable, or `None` if there is no such variable.
    pub fn get(&self, name: &str) -> Result<Option<Value>, Problem> {
        Ok(Evaluation::start(self, None, name, |evaluation| {
            evaluation
                .variable(name)
                .as_ref()
                .map(convert::to_json)
                .transpose()
        })?)
    }

    /// Renders every string in `value`. A string that puts out one value keeps that value's type,
    /// and whatever comes out as `omit` is left out: `None` for the whole.
    pub fn resolve(&self, value: &Value, origin: &Location) -> Result<Option<Value>, Error> {
        let resolved = Evaluation::start(self, Some(origin), value, |evaluation| {
            convert::to_json(&evaluation.resolve(value, Some(origin), &[]))
        });
        resolved.map(convert::without_omitted)
    }

    /// The value of an expression written without braces.
    pub(crate) fn evaluate(&self, expression: &str, origin: &Location) -> Result<Value, Error> {
        let (form, text) = check::condition_form(expression);
        Evaluation::start(self, Some(origin), text, |evaluation| {
            convert::to_json(&evaluation.run(form, text, Some(origin))?)
        })
    }

    /// Whether a `when` holds. Text is refused, since "false" and "no" would count as true.
    pub fn holds(&self, condition: &str, origin: &Location) -> Result<bool, Error> {
        let (form, text) = match check::condition_form(condition) {
            (Form::Value, text) => self
                .written_condition(text)
                .map_or((Form::Value, text), |text| (Form::Expression, text)),
            plain => plain,
        };
        let truth = Evaluation::start(self, Some(origin), text, |evaluation| {
            let value = evaluation.run(form, text, Some(origin))?;
            Ok(match missing::sure(&value)?.as_str() {
                Some("true" | "True") if form == Form::Value => Some(true),
                Some("false" | "False") if form == Form::Value => Some(false),
                Some(_) if !allows_text_conditions() => None,
                _ => Some(value.is_true()),
            })
        })?;
        truth.ok_or_else(|| {
            let message = format!("the condition `{condition}` gives text, not true or false");
            let help = "add `| bool` to read yes or no, or compare it: `| length > 0`";
            Error::Invalid(Problem::at(origin, message).help(help))
        })
    }

    /// For `{{ name }}`, the expression that the user wrote as that variable's value.
    fn written_condition(&self, condition: &str) -> Option<&str> {
        let name = condition.strip_prefix("{{")?.strip_suffix("}}")?.trim();
        let is_lazy = matches!(self.current().entry(name), Some(Entry::Lazy(..)));
        match self.entry(name)? {
            Entry::Lazy(Value::String(text), _) if is_lazy && !is_template(text) => Some(text),
            _ => None,
        }
    }
}

/// Ansible's own switch for roles that were written before it refused them.
fn allows_text_conditions() -> bool {
    let setting = std::env::var("ANSIBLE_ALLOW_BROKEN_CONDITIONALS");
    setting.is_ok_and(|setting| convert::boolean(&setting.into()) == Some(true))
}
