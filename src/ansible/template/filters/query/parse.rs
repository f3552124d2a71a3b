//! Reads JMESPath.

use minijinja::Value;

use crate::ansible::template::convert::to_jinja;
use crate::ansible::template::source::split_at_quote;
use crate::ansible::template::value::{R, invalid};

const MOST_STEPS: usize = 100;

pub(crate) enum Query {
    Current,
    Literal(Value),
    Field(String),
    Index(i128),
    /// The second, applied to the result of the first.
    Then(Box<Query>, Box<Query>),
    /// The query, applied to each item that the source gives.
    Each(Source, Box<Query>),
    List(Vec<Query>),
    Map(Vec<(String, Query)>),
    Not(Box<Query>),
    Binary(&'static str, Box<Query>, Box<Query>),
    Call(String, Vec<Query>),
}

pub(crate) enum Source {
    Items,
    Values,
    Flattened,
    Slice(Option<i128>, Option<i128>, i128),
    Where(Box<Query>),
}

/// What can follow an expression, and how tightly it binds. Longer marks come first.
const POWERS: [(&str, u8); 13] = [
    ("||", 2),
    ("|", 1),
    ("&&", 3),
    ("==", 5),
    ("!=", 5),
    ("<=", 5),
    (">=", 5),
    ("<", 5),
    (">", 5),
    ("[]", 9),
    ("[?", 21),
    (".", 40),
    ("[", 55),
];

pub(crate) fn parse(text: &str) -> R<Query> {
    let mut reader = Reader {
        rest: text,
        steps: 0,
    };
    let query = reader.expression(0)?;
    reader
        .require(reader.rest.trim().is_empty())
        .map(|()| query)
}

struct Reader<'a> {
    rest: &'a str,
    steps: usize,
}

fn then(first: Query, second: Query) -> Query {
    Query::Then(first.into(), second.into())
}

impl<'a> Reader<'a> {
    fn fault(&self) -> minijinja::Error {
        invalid!("the query cannot be read at `{:.20}`", self.rest)
    }

    fn require(&self, holds: bool) -> R<()> {
        holds.then_some(()).ok_or_else(|| self.fault())
    }

    fn eat(&mut self, mark: &str) -> bool {
        let after = self.rest.trim_start().strip_prefix(mark);
        after.map(|after| self.rest = after).is_some()
    }

    fn expect(&mut self, mark: &str) -> R<()> {
        let is_there = self.eat(mark);
        self.require(is_there)
    }

    fn run(&mut self, belongs: fn(char) -> bool) -> &'a str {
        let text = self.rest.trim_start();
        let (run, rest) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
        self.rest = rest;
        run
    }

    /// The text up to a closing quote.
    fn quoted(&mut self, quote: char) -> R<&'a str> {
        let (text, rest) = split_at_quote(self.rest, quote).ok_or_else(|| self.fault())?;
        self.rest = rest;
        Ok(text)
    }

    fn name(&mut self) -> R<String> {
        if self.eat("\"") {
            return serde_json::from_str(&format!("\"{}\"", self.quoted('"')?)).map_err(invalid);
        }
        let name = self.run(|c| c.is_ascii_alphanumeric() || c == '_');
        self.require(name.starts_with(|c: char| !c.is_ascii_digit()))?;
        Ok(name.to_owned())
    }

    fn next_mark(&self) -> Option<(&'static str, u8)> {
        POWERS
            .into_iter()
            .find(|(mark, _)| self.rest.trim_start().starts_with(mark))
    }

    /// Queries are read and run by recursion, so their size must be bounded.
    fn step(&mut self) -> R<()> {
        self.steps += 1;
        if self.steps > MOST_STEPS {
            Err(invalid("the query is too long"))
        } else {
            Ok(())
        }
    }

    fn expression(&mut self, outer: u8) -> R<Query> {
        self.step()?;
        let mut left = self.first()?;
        while let Some((mark, power)) = self.next_mark().filter(|(_, power)| *power > outer) {
            self.step()?;
            left = match mark {
                "[]" | "[?" | "[" => then(left, self.bracket()?),
                _ if !self.eat(mark) => break,
                "." if self.eat("*") => then(left, self.each(Source::Values, power)?),
                "." => then(left, self.after_dot(power)?),
                "|" => then(left, self.expression(power)?),
                _ => Query::Binary(mark, left.into(), self.expression(power)?.into()),
            };
        }
        Ok(left)
    }

    fn first(&mut self) -> R<Query> {
        Ok(if self.eat("@") {
            Query::Current
        } else if self.eat("'") {
            Query::Literal(self.quoted('\'')?.replace("\\'", "'").into())
        } else if self.eat("`") {
            let text = self.quoted('`')?.replace("\\`", "`");
            Query::Literal(
                serde_json::from_str(&text)
                    .map_or_else(|_| text.trim_start().into(), |json| to_jinja(&json)),
            )
        } else if self.eat("*") {
            self.each(Source::Values, 20)?
        } else if self.eat("!") {
            Query::Not(self.expression(45)?.into())
        } else if self.eat("&") {
            self.expression(0)?
        } else if self.eat("(") {
            let inner = self.expression(0)?;
            self.expect(")").map(|()| inner)?
        } else if self.eat("{") {
            Query::Map(self.several("}", |this| {
                Ok((
                    this.name()?,
                    this.expect(":").and_then(|()| this.expression(0))?,
                ))
            })?)
        } else if self.rest.trim_start().starts_with('[') {
            self.bracket()?
        } else {
            match (self.name()?, self.eat("(")) {
                (name, true) => Query::Call(name, self.several(")", |this| this.expression(0))?),
                (name, false) => Query::Field(name),
            }
        })
    }

    fn several<T>(&mut self, close: &str, one: fn(&mut Self) -> R<T>) -> R<Vec<T>> {
        let mut all = vec![one(self)?];
        while self.eat(",") {
            all.push(one(self)?);
        }
        self.expect(close).map(|()| all)
    }

    fn bracket(&mut self) -> R<Query> {
        if self.eat("[]") {
            return self.each(Source::Flattened, 9);
        } else if self.eat("[*]") {
            return self.each(Source::Items, 20);
        } else if self.eat("[?") {
            let condition = self.expression(0)?;
            self.expect("]")?;
            return self.each(Source::Where(condition.into()), 21);
        }
        self.expect("[")?;
        let number = |this: &mut Self| {
            this.run(|c| c.is_ascii_digit() || c == '-')
                .parse::<i64>()
                .ok()
                .map(i128::from)
        };
        match (number(self), self.eat(":")) {
            (None, false) => self
                .several("]", |this| this.expression(0))
                .map(Query::List),
            (Some(index), false) => self.expect("]").map(|()| Query::Index(index)),
            (start, true) => {
                let (stop, step) = (
                    number(self),
                    self.eat(":").then(|| number(self)).flatten().unwrap_or(1),
                );
                self.expect("]")?;
                self.require(step != 0)?;
                self.each(Source::Slice(start, stop, step), 20)
            }
        }
    }

    fn each(&mut self, source: Source, power: u8) -> R<Query> {
        let rest = match self.next_mark() {
            Some(("[" | "[?", _)) => self.expression(power)?,
            _ if self.eat(".") => self.after_dot(power)?,
            _ => Query::Current,
        };
        Ok(Query::Each(source, rest.into()))
    }

    fn after_dot(&mut self, power: u8) -> R<Query> {
        if self.rest.trim_start().starts_with(['[', '{']) {
            self.first()
        } else {
            self.expression(power)
        }
    }
}
