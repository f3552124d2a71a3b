//! Rewrites a parsed template, line for line, into one whose every operation calls a hook of
//! [`super::hooks`]. minijinja then runs loops, macros and includes, and values behave as in Python.

mod expression;

use minijinja::machinery::ast::{Expr, IfCond, Macro, Stmt};

use super::source::escape;

/// A name that must exist: a "filter", a "test" or a "lookup".
pub(crate) struct Use {
    pub kind: &'static str,
    pub name: String,
    pub line: usize,
}

#[derive(Default)]
pub(crate) struct Rewritten {
    pub source: String,
    pub uses: Vec<Use>,
    /// It may change a list or a dictionary in place.
    pub mutates: bool,
    /// It may go deep into the stack.
    pub recurses: bool,
}

#[derive(Default)]
pub(crate) struct Writer<'a> {
    pub done: Rewritten,
    /// Output is collected as values, so that a lone one keeps its type.
    pub is_native: bool,
    /// Strings that hold `{{ }}` are templates, as in conditions and in the terms of lookups.
    pub embeds: bool,
    pub newline: &'a str,
    /// The line breaks written so far.
    pub lines: usize,
}

/// Holds the output of a block for a moment.
const CAPTURED: &str = "__captured";

impl Writer<'_> {
    pub(crate) fn template(mut self, template: &Stmt) -> Rewritten {
        if let Stmt::Template(template) = template {
            self.is_native &= !template
                .children
                .iter()
                .any(|s| matches!(s, Stmt::Extends(_)));
            self.metered(&template.children);
        }
        self.done
    }

    fn put(&mut self, text: &str) -> &mut Self {
        self.done.source.push_str(text);
        self
    }

    fn quoted(&mut self, text: &str) -> &mut Self {
        self.put("\"").put(&escape(text)).put("\"")
    }

    /// Moves down to a line of the original. Only inside a tag.
    fn reach(&mut self, line: u16) -> &mut Self {
        while self.lines + 1 < usize::from(line) {
            self.lines += 1;
            self.put("\n");
        }
        self
    }

    fn body(&mut self, body: &[Stmt]) -> &mut Self {
        body.iter().for_each(|statement| self.statement(statement));
        self
    }

    /// A body that may run many times, and pays for its length each time.
    fn metered(&mut self, body: &[Stmt]) -> &mut Self {
        let start = self.done.source.len();
        self.body(body);
        let price = format!("{{% do __spend({}) %}}", self.done.source.len() - start);
        self.done.source.insert_str(start, &price);
        self
    }

    fn output(&mut self, value: impl FnOnce(&mut Self)) {
        let (open, close) = if self.is_native {
            ("{% do __out(", ") %}")
        } else {
            ("{{ ", " }}")
        };
        value(self.put(open));
        self.put(close);
    }

    fn as_text(&mut self, write: impl FnOnce(&mut Self)) {
        let was_native = std::mem::take(&mut self.is_native);
        write(self);
        self.is_native = was_native;
    }

    fn capture(&mut self, write: impl FnOnce(&mut Self)) {
        self.put("{% set ").put(CAPTURED).put(" %}").as_text(write);
        self.put("{% endset %}");
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Include(_) | Stmt::CallBlock(_) | Stmt::Block(_) if self.is_native => {
                self.capture(|this| this.statement(statement));
                self.output(|this| _ = this.put(CAPTURED));
            }
            Stmt::Template(inner) => _ = self.body(&inner.children),
            Stmt::AutoEscape(inner) => _ = self.body(&inner.body),
            Stmt::EmitRaw(raw) if raw.raw.is_empty() => {}
            Stmt::EmitRaw(raw) => {
                let text = raw.raw.replace('\n', self.newline);
                self.output(|this| _ = this.quoted(&text));
            }
            Stmt::EmitExpr(emit) if self.is_native => {
                self.put("{% do")
                    .reach(emit.span().start_line)
                    .put(" __out(")
                    .expression(&emit.expr)
                    .put("|__sure) %}");
            }
            Stmt::EmitExpr(emit) => {
                self.output(|this| _ = this.expression(&emit.expr).put("|__sure"))
            }
            Stmt::ForLoop(each) => {
                self.done.recurses |= each.recursive;
                self.put("{% for ")
                    .target(&each.target)
                    .put(" in ")
                    .expression(&each.iter)
                    .put("|__items");
                if let Some(filter) = &each.filter_expr {
                    self.put(" if ").expression(filter).put("|__sure");
                }
                self.put(if each.recursive {
                    " recursive %}"
                } else {
                    " %}"
                })
                .metered(&each.body);
                if !each.else_body.is_empty() {
                    self.put("{% else %}").body(&each.else_body);
                }
                self.put("{% endfor %}");
            }
            Stmt::IfCond(branch) => self.put("{% if ").branches(branch),
            Stmt::WithBlock(with) => {
                self.put("{% with ");
                for (index, (target, value)) in with.assignments.iter().enumerate() {
                    self.put(if index == 0 { "" } else { ", " })
                        .target(target)
                        .put(" = ")
                        .expression(value);
                }
                self.put(" %}").body(&with.body).put("{% endwith %}");
            }
            Stmt::Set(set) => {
                self.put("{% set ")
                    .target(&set.target)
                    .put(" = ")
                    .expression(&set.expr);
                self.put(match set.target {
                    Expr::Var(_) => " %}",
                    Expr::GetAttr(_) => "|__storable %}",
                    _ => "|__unpackable %}",
                });
            }
            Stmt::SetBlock(set) => {
                self.capture(|this| _ = this.body(&set.body));
                self.put("{% set ")
                    .target(&set.target)
                    .put(" = ")
                    .operand(set.filter.as_ref())
                    .put(" %}");
            }
            Stmt::FilterBlock(block) => {
                self.capture(|this| _ = this.body(&block.body));
                self.output(|this| _ = this.expression(&block.filter).put("|__sure"));
            }
            Stmt::Block(block) => {
                self.put("{% block ")
                    .put(block.name)
                    .put(" %}")
                    .metered(&block.body)
                    .put("{% endblock %}");
            }
            Stmt::Extends(parent) => {
                _ = self.put("{% extends ").file(&parent.name, false).put(" %}")
            }
            Stmt::Include(file) => {
                _ = self
                    .put("{% include ")
                    .file(&file.name, file.ignore_missing)
                    .put(" %}")
            }
            Stmt::Import(file) => {
                self.put("{% import ")
                    .file(&file.expr, false)
                    .put(" as ")
                    .target(&file.name)
                    .put(" %}");
            }
            Stmt::FromImport(file) => {
                self.put("{% from ").file(&file.expr, false).put(" import ");
                for (name, alias) in &file.names {
                    self.target(name)
                        .put(" as ")
                        .target(alias.as_ref().unwrap_or(name))
                        .put(", ");
                }
                self.put(" %}");
            }
            Stmt::Macro(inner) => {
                self.put("{% macro ")
                    .put(inner.name)
                    .parameters(inner)
                    .put(" %}");
                self.as_text(|this| _ = this.metered(&inner.body).put("{% endmacro %}"));
            }
            Stmt::CallBlock(block) => {
                self.put("{% call").parameters(&block.macro_decl).put(" ");
                match &block.call.expr {
                    Expr::GetAttr(method) => self
                        .put("(")
                        .expression(&method.expr)
                        .put(").")
                        .put(method.name),
                    other => self.put("(").expression(other).put(")"),
                };
                self.put("(").arguments(&block.call.args).put(") %}");
                self.metered(&block.macro_decl.body).put("{% endcall %}");
            }
            Stmt::Continue(_) => _ = self.put("{% continue %}"),
            Stmt::Break(_) => _ = self.put("{% break %}"),
            Stmt::Do(run) => {
                _ = self
                    .put("{% set ")
                    .put(CAPTURED)
                    .put(" = ")
                    .call(&run.call)
                    .put("|__sure %}")
            }
        }
    }

    fn branches(&mut self, branch: &IfCond) {
        self.expression(&branch.expr)
            .put("|__sure %}")
            .body(&branch.true_body);
        match branch.false_body.as_slice() {
            [Stmt::IfCond(next)] => self.put("{% elif ").branches(next),
            otherwise => _ = self.put("{% else %}").body(otherwise).put("{% endif %}"),
        }
    }

    fn file(&mut self, name: &Expr, may_lack: bool) -> &mut Self {
        (self.done.mutates, self.done.recurses) = (true, true);
        self.expression(name)
            .put(&format!("|__template({may_lack})"))
    }

    fn parameters(&mut self, declared: &Macro) -> &mut Self {
        self.done.recurses = true;
        let required = declared.args.len().saturating_sub(declared.defaults.len());
        let mut defaults = declared.defaults.iter();
        self.put("(");
        for (index, name) in declared.args.iter().enumerate() {
            self.target(name).put("=");
            match (index >= required).then(|| defaults.next()).flatten() {
                Some(default) => self.expression(default),
                None => self
                    .put("undef('the parameter `")
                    .target(name)
                    .put("` is undefined')"),
            };
            self.put(", ");
        }
        self.put(")")
    }

    fn target(&mut self, target: &Expr) -> &mut Self {
        match target {
            Expr::Var(variable) => self.put(variable.id),
            Expr::GetAttr(field) => self.target(&field.expr).put(".").put(field.name),
            Expr::List(names) => {
                self.put("(");
                names
                    .items
                    .iter()
                    .for_each(|name| _ = self.target(name).put(", "));
                self.put(")")
            }
            other => self.expression(other),
        }
    }
}
