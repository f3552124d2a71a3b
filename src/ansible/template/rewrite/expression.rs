//! Expressions. Each comes out in a form that a filter can follow without brackets.

use minijinja::machinery::ast::{
    BinOp, BinOpKind, Call, CallArg, CompareOpKind, Expr, UnaryOpKind,
};

use super::{CAPTURED, Use, Writer};
use crate::ansible::template::{is_template, methods, print};

impl Writer<'_> {
    pub(super) fn expression(&mut self, expression: &Expr) -> &mut Self {
        match expression {
            Expr::Var(variable) => self.reach(variable.span().start_line).put(variable.id),
            Expr::Const(constant) => match (constant.value.as_str(), &constant.value) {
                (Some(text), _) if self.embeds && is_template(text) => {
                    self.quoted(text).put("|__embedded")
                }
                (Some(text), _) => self.reach(constant.span().start_line).quoted(text),
                (None, other) => {
                    let written = print::repr(other)
                        .unwrap_or_default()
                        .replace("inf", "1e999");
                    self.reach(constant.span().start_line).put(&written)
                }
            },
            Expr::List(list) => self.sequence(&list.items).put("|__list"),
            Expr::Tuple(tuple) => self.sequence(&tuple.items).put("|__tuple"),
            Expr::Map(map) => self
                .sequence(&map.keys)
                .put("|__dict(")
                .sequence(&map.values)
                .put(")"),
            Expr::GetAttr(field) => {
                self.expression(&field.expr)
                    .put("|__get(")
                    .quoted(field.name);
                self.put(", ").quoted(&path(&field.expr, 8)).put(")")
            }
            Expr::GetItem(item) => {
                self.expression(&item.expr)
                    .put("|__get(")
                    .expression(&item.subscript_expr);
                self.put(", ").quoted(&path(&item.expr, 8)).put(")")
            }
            Expr::Slice(slice) => {
                self.expression(&slice.expr).put("|__slice(");
                for bound in [&slice.start, &slice.stop, &slice.step] {
                    match bound {
                        Some(bound) => self.expression(bound).put(", "),
                        None => self.put("none, "),
                    };
                }
                self.put(")")
            }
            Expr::UnaryOp(unary) => match unary.op {
                UnaryOpKind::Not => self.expression(&unary.expr).put("|__not"),
                UnaryOpKind::Neg => self.expression(&unary.expr).put("|__negative"),
            },
            Expr::BinOp(binary) => match symbol(binary) {
                word @ ("and" | "or") => self
                    .put("(")
                    .logic(word, &binary.left)
                    .expression(&binary.right)
                    .put(")"),
                operator => self
                    .expression(&binary.left)
                    .put("|__apply(")
                    .quoted(operator)
                    .put(", ")
                    .expression(&binary.right)
                    .put(")"),
            },
            Expr::Compare(chain) => {
                self.expression(&chain.expr).put("|__apply(");
                for link in &chain.ops {
                    self.quoted(comparison(&link.op))
                        .put(", ")
                        .expression(&link.expr)
                        .put(", ");
                }
                self.put(")")
            }
            Expr::IfExpr(choice) => {
                self.put("(")
                    .expression(&choice.true_expr)
                    .put(" if ")
                    .expression(&choice.test_expr)
                    .put("|__sure");
                if let Some(otherwise) = &choice.false_expr {
                    self.put(" else ").expression(otherwise);
                }
                self.put(")")
            }
            Expr::Filter(filter) => {
                let line = filter.span().start_line;
                let name = self.uses("filter", filter.name, line);
                match name.rsplit('.').next() {
                    Some("map") => self.uses_argument("filter", filter.args.first()),
                    Some("select" | "reject") => self.uses_argument("test", filter.args.first()),
                    Some("selectattr" | "rejectattr") => {
                        self.uses_argument("test", filter.args.get(1))
                    }
                    _ => {}
                }
                self.operand(filter.expr.as_ref())
                    .reach(line)
                    .hook("filter", &name, &filter.args)
            }
            Expr::Test(test) => {
                let name = self.uses("test", test.name, test.span().start_line);
                self.expression(&test.expr).hook("test", &name, &test.args)
            }
            Expr::Call(call) => self.call(call),
        }
    }

    /// What a filter applies to: an expression, or else the block before it.
    pub(super) fn operand(&mut self, expression: Option<&Expr>) -> &mut Self {
        match expression {
            Some(expression) => self.expression(expression),
            None => self.put(CAPTURED),
        }
    }

    /// Keeps a long run of `and` or `or` flat.
    fn logic(&mut self, word: &str, left: &Expr) -> &mut Self {
        match left {
            Expr::BinOp(inner) if symbol(inner) == word => {
                self.logic(word, &inner.left).expression(&inner.right)
            }
            other => self.expression(other),
        };
        self.put("|__sure ").put(word).put(" ")
    }

    fn sequence(&mut self, items: &[Expr]) -> &mut Self {
        self.put("[");
        items
            .iter()
            .for_each(|item| _ = self.expression(item).put(", "));
        self.put("]")
    }

    fn hook(&mut self, hook: &str, name: &str, arguments: &[CallArg]) -> &mut Self {
        self.put("|__")
            .put(hook)
            .put("(")
            .quoted(name)
            .put(", ")
            .arguments(arguments)
            .put(")")
    }

    pub(super) fn call(&mut self, call: &Call) -> &mut Self {
        match &call.expr {
            Expr::GetAttr(method) => {
                self.done.mutates |= methods::mutates(method.name);
                self.expression(&method.expr)
                    .hook("method", method.name, &call.args)
            }
            Expr::Var(function) => {
                let embedded = self.embeds;
                if matches!(function.id, "lookup" | "query" | "q") {
                    self.uses_argument("lookup", call.args.first());
                    self.embeds = true;
                }
                self.expression(&call.expr)
                    .put("(")
                    .arguments(&call.args)
                    .embeds = embedded;
                self.put(")")
            }
            other => self
                .put("(")
                .expression(other)
                .put(")(")
                .arguments(&call.args)
                .put(")"),
        }
    }

    pub(super) fn arguments(&mut self, arguments: &[CallArg]) -> &mut Self {
        for argument in arguments {
            match argument {
                CallArg::Pos(value) => self.expression(value),
                CallArg::Kwarg(name, value) => self.put(name).put("=").expression(value),
                CallArg::PosSplat(values) => self.put("*").expression(values).put("|__items"),
                CallArg::KwargSplat(values) => self.put("**").expression(values).put("|__sure"),
            };
            self.put(", ");
        }
        self
    }

    fn uses(&mut self, kind: &'static str, name: &str, line: u16) -> String {
        let name: String = name.split_whitespace().collect();
        let line = usize::from(line);
        self.done.uses.push(Use {
            kind,
            name: name.clone(),
            line,
        });
        name
    }

    fn uses_argument(&mut self, kind: &'static str, argument: Option<&CallArg>) {
        if let Some(CallArg::Pos(Expr::Const(constant))) = argument
            && let Some(name) = constant.value.as_str()
        {
            self.uses(kind, name, constant.span().start_line);
        }
    }
}

/// An expression in a few words, for the message that it lacks something.
fn path(expression: &Expr, steps: usize) -> String {
    match expression {
        Expr::Var(variable) => variable.id.to_owned(),
        Expr::GetAttr(field) if steps > 0 => {
            format!("{}.{}", path(&field.expr, steps - 1), field.name)
        }
        Expr::GetItem(item) if steps > 0 => format!(
            "{}[{}]",
            path(&item.expr, steps - 1),
            path(&item.subscript_expr, 0)
        ),
        Expr::Const(constant) => print::repr(&constant.value)
            .ok()
            .filter(|text| text.len() < 60)
            .unwrap_or_default(),
        _ => "(...)".to_owned(),
    }
}

fn symbol(binary: &BinOp) -> &'static str {
    match binary.op {
        BinOpKind::Eq => "==",
        BinOpKind::Ne => "!=",
        BinOpKind::Lt => "<",
        BinOpKind::Lte => "<=",
        BinOpKind::Gt => ">",
        BinOpKind::Gte => ">=",
        BinOpKind::ScAnd => "and",
        BinOpKind::ScOr => "or",
        BinOpKind::Add => "+",
        BinOpKind::Sub => "-",
        BinOpKind::Mul => "*",
        BinOpKind::Div => "/",
        BinOpKind::FloorDiv => "//",
        BinOpKind::Rem => "%",
        BinOpKind::Pow => "**",
        BinOpKind::Concat => "~",
        BinOpKind::In => "in",
    }
}

fn comparison(kind: &CompareOpKind) -> &'static str {
    match kind {
        CompareOpKind::Eq => "==",
        CompareOpKind::Ne => "!=",
        CompareOpKind::Lt => "<",
        CompareOpKind::Lte => "<=",
        CompareOpKind::Gt => ">",
        CompareOpKind::Gte => ">=",
        CompareOpKind::In => "in",
        CompareOpKind::NotIn => "not in",
    }
}
