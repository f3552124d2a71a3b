//! The graph as text for Graphviz and Mermaid. Dashed edges give order only.

use petgraph::visit::EdgeRef;

use super::{Edge, Graph};

impl Graph {
    pub(crate) fn to_dot(&self) -> String {
        let mut text = String::from("digraph provision {\n  rankdir=LR;\n  node [shape=box];\n");
        for (id, node) in self.dag.node_weights().enumerate() {
            let label = dot_label(&node.name.to_string());
            let shape = match node.work {
                Some(_) => "",
                None => ", shape=ellipse",
            };
            text += &format!("  n{id} [label=\"{label}\"{shape}];\n");
        }
        for (from, to, edge) in self.edges() {
            let style = match edge {
                Edge::Needs => "",
                Edge::Follows => " [style=dashed]",
            };
            text += &format!("  n{from} -> n{to}{style};\n");
        }
        text + "}\n"
    }

    pub(crate) fn to_mermaid(&self) -> String {
        let mut text = String::from("flowchart LR\n");
        for (id, node) in self.dag.node_weights().enumerate() {
            let label = mermaid_label(&node.name.to_string());
            text += &match node.work {
                Some(_) => format!("  n{id}[\"{label}\"]\n"),
                None => format!("  n{id}([\"{label}\"])\n"),
            };
        }
        for (from, to, edge) in self.edges() {
            let arrow = match edge {
                Edge::Needs => "-->",
                Edge::Follows => "-.->",
            };
            text += &format!("  n{from} {arrow} n{to}\n");
        }
        text
    }

    fn edges(&self) -> impl Iterator<Item = (usize, usize, Edge)> {
        (self.dag.edge_references())
            .map(|edge| (edge.source().index(), edge.target().index(), *edge.weight()))
    }
}

/// Graphviz reads both backslash escapes and HTML entities in a quoted label.
fn dot_label(name: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '&' => "&amp;".into(),
        '\n' => "\\n".into(),
        c if c.is_control() => " ".into(),
        c => c.into(),
    };
    name.chars().map(escape).collect()
}

/// Mermaid reads HTML, Markdown and directives even inside quotes; `#N;` is its character entity.
fn mermaid_label(name: &str) -> String {
    let escape = |c: char| match c {
        c if c.is_alphanumeric() || " -.:/".contains(c) => c.into(),
        c if c.is_control() => " ".into(),
        c => format!("#{};", u32::from(c)),
    };
    name.chars().map(escape).collect()
}
