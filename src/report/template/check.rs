//! Refuses unknown names in every branch of a template, whether or not a trial reaches it.

use std::collections::{BTreeMap, BTreeSet};

use gotmpl::Value;
use gotmpl::parse::{Expr, ListNode, Node, PipeNode, Pos, SmolStr};

use super::time::{self, Time};
use super::{Fault, MAIN, fields, functions, limits, trial};

pub type Trees = BTreeMap<SmolStr, ListNode>;

/// A sample of what an expression yields, where that is known. An empty map takes any key.
type Shape = Option<Value>;

type Checked<T = ()> = Result<T, Fault>;

pub fn names(source: &str, trees: &Trees) -> Checked {
    let root = fields::of(&trial::unlabelled(), None, false);
    let mut calls: Vec<_> = trees.keys().map(|name| (name.clone(), None)).collect();
    calls.push((MAIN.into(), Some(root.clone())));
    let mut checker = Checker { source, trees, root, variables: Vec::new(), calls };
    let mut seen = BTreeSet::new();
    while let Some((name, dot)) = checker.calls.pop() {
        if seen.insert((name.clone(), dot.as_ref().map(Value::to_string))) {
            checker.variables = vec![("$".into(), dot.clone())];
            checker.list(&trees[&name], &dot)?;
        }
    }
    Ok(())
}

struct Checker<'a> {
    source: &'a str,
    trees: &'a Trees,
    root: Value,
    variables: Vec<(SmolStr, Shape)>,
    /// The named templates still to check, each with what it is given.
    calls: Vec<(SmolStr, Shape)>,
}

impl Checker<'_> {
    fn list(&mut self, list: &ListNode, dot: &Shape) -> Checked {
        let outer = self.variables.len();
        list.nodes.iter().try_for_each(|node| self.node(node, dot))?;
        self.variables.truncate(outer);
        Ok(())
    }

    fn node(&mut self, node: &Node, dot: &Shape) -> Checked {
        match node {
            Node::Action(action) => drop(self.pipe(&action.pipe, dot)?),
            Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                let outer = self.variables.len();
                let value = self.pipe(&branch.pipe, dot)?;
                let inner = match node {
                    Node::If(_) => dot.clone(),
                    Node::With(_) => value,
                    _ => {
                        let item = element(&value);
                        let names = branch.pipe.decl.iter().rev().cloned();
                        self.variables.extend(names.zip([item.clone(), None]));
                        item
                    }
                };
                self.list(&branch.body, &inner)?;
                branch.else_body.iter().try_for_each(|list| self.list(list, dot))?;
                self.variables.truncate(outer);
            }
            Node::Template(call) => {
                if !self.trees.contains_key(&call.name) {
                    return refuse(call.pos, format!("template \"{}\" is not defined", call.name));
                }
                let given = call.pipe.as_ref().map(|pipe| self.pipe(pipe, dot)).transpose()?;
                self.calls.push((call.name.clone(), given.flatten()));
            }
            Node::List(list) => self.list(list, dot)?,
            Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
        }
        Ok(())
    }

    fn pipe(&mut self, pipe: &PipeNode, dot: &Shape) -> Checked<Shape> {
        let mut shape = None;
        for (index, command) in pipe.commands.iter().enumerate() {
            let shapes = command.args.iter().map(|expr| self.expr(expr, dot));
            let mut shapes = shapes.collect::<Checked<Vec<_>>>()?;
            shapes.extend((index > 0).then_some(shape));
            shape = match (command.args.first(), &shapes[..]) {
                (Some(Expr::Identifier(pos, name)), [result, given @ ..]) => {
                    functions::accepts(name, given.len()).or_else(|why| refuse(*pos, why))?;
                    match (name.as_str(), given) {
                        ("first" | "last", [list]) => element(list),
                        ("index", [list @ Some(Value::List(_)), _]) => element(list),
                        _ => result.clone(),
                    }
                }
                _ => shapes.into_iter().next().flatten(),
            };
        }
        for name in &pipe.decl {
            if pipe.is_assign {
                // It may now hold either its old value or the new one.
                self.variable(pipe.pos, name)?.take_if(|old| Some(&*old) != shape.as_ref());
            } else {
                self.variables.push((name.clone(), shape.clone()));
            }
        }
        Ok(shape)
    }

    fn variable(&mut self, pos: Pos, name: &str) -> Checked<&mut Shape> {
        match self.variables.iter_mut().rfind(|(known, _)| known == name) {
            Some((_, shape)) => Ok(shape),
            None => refuse(pos, format!("variable {name} is not defined")),
        }
    }

    fn expr(&mut self, expr: &Expr, dot: &Shape) -> Checked<Shape> {
        let (start, path) = match expr {
            Expr::Field(_, path) => (dot.clone(), path),
            Expr::Variable(pos, name, path) => (self.variable(*pos, name)?.clone(), path),
            Expr::Chain(_, inner, path) => (self.expr(inner, dot)?, path),
            Expr::Dot(_) => return Ok(dot.clone()),
            Expr::Pipe(_, pipe) => return self.pipe(pipe, dot),
            Expr::Identifier(_, name) if name == "now" => return Ok(Some(Time::zero().value())),
            Expr::Identifier(pos, name) if !functions::names().any(|known| known == name) => {
                return refuse(*pos, unsupported(name));
            }
            _ => return Ok(None),
        };
        if path.len() > limits::CHAIN {
            return refuse(expr.pos(), format!("a chain has over {} names", limits::CHAIN));
        }
        path.iter().try_fold(start, |shape, name| self.field(expr.pos(), &shape, name))
    }

    fn field(&self, pos: Pos, of: &Shape, name: &str) -> Checked<Shape> {
        let Some(sample) = of else {
            // Keys that the template makes itself are lower case, or spelt out in it.
            let plausible = !name.starts_with(char::is_uppercase)
                || self.source.contains(&format!("\"{name}\""))
                || time::method_named(name).is_some()
                || is_anywhere_in(&self.root, name);
            return if plausible { Ok(None) } else { refuse(pos, unknown(name, None)) };
        };
        match (sample, Time::of(sample)) {
            (_, Some(_)) => match time::method_named(name) {
                Some(method) => Ok(Some(method.sample())),
                None => refuse(pos, format!("time method .{name} is not supported")),
            },
            (Value::Map(map), _) if map.is_empty() => Ok(Some("".into())),
            _ => match sample.field(name) {
                Some(value) => Ok(Some(value.clone())),
                None => refuse(pos, unknown(name, Some(sample))),
            },
        }
    }
}

/// A key that lacks its quotes reads as a function, so only a likely name is repeated.
fn unsupported(name: &str) -> String {
    let digits = name.chars().filter(char::is_ascii_digit).count();
    if name.len() <= 26 && digits <= 3 {
        format!("function \"{name}\" is not supported")
    } else {
        "this is no function; text needs quotes".into()
    }
}

fn unknown(name: &str, within: Option<&Value>) -> String {
    let hint = match within {
        Some(Value::Map(map)) => map
            .keys()
            .map(|key| (strsim::levenshtein(&key.to_lowercase(), &name.to_lowercase()), key))
            .min()
            .filter(|(distance, _)| *distance <= 2)
            .map(|(_, key)| format!("; did you mean .{key}?")),
        _ => None,
    };
    format!("there is no field or method .{name} here{}", hint.unwrap_or_default())
}

fn element(of: &Shape) -> Shape {
    match of {
        Some(Value::List(items)) => items.first().cloned(),
        Some(Value::Map(map)) if map.is_empty() => Some("".into()),
        _ => None,
    }
}

fn is_anywhere_in(value: &Value, name: &str) -> bool {
    match value {
        Value::Map(map) => map.iter().any(|(key, it)| **key == *name || is_anywhere_in(it, name)),
        Value::List(items) => items.iter().any(|item| is_anywhere_in(item, name)),
        _ => false,
    }
}

fn refuse<T>(pos: Pos, problem: String) -> Checked<T> {
    Err(Fault { offset: pos.offset, problem })
}
