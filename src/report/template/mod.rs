//! Go templates for webhook bodies, with the fields of aws-node-termination-handler.

mod body;
mod check;
mod fields;
mod functions;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod json;
mod limits;
mod rewrite;
#[cfg(test)]
mod tests;
mod time;
mod trial;

use std::sync::Arc;

use gotmpl::Value;
use gotmpl::parse::Parser;
use parking_lot::Mutex;

use super::notification::Notification;
use body::Body;
pub use fields::Chat;

/// The name of the outermost tree. No `define` is likely to take it.
const MAIN: &str = "\0main";

/// Why a template is refused, or could not be rendered. It never quotes the template's text,
/// which may hold a key.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TemplateError {
    #[error("line {line}, column {column}: {problem}")]
    At { line: usize, column: usize, problem: String },
    #[error("{0}")]
    Whole(String),
}

/// A problem at a byte offset of the template.
struct Fault {
    offset: usize,
    problem: String,
}

impl Fault {
    fn locate(self, text: &str) -> TemplateError {
        let before = &text[..text.floor_char_boundary(self.offset)];
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        TemplateError::At { line: before.matches('\n').count() + 1, column, problem: self.problem }
    }
}

impl From<gotmpl::TemplateError> for TemplateError {
    fn from(error: gotmpl::TemplateError) -> Self {
        use gotmpl::TemplateError::{Exec, Lex, Parse};
        match error {
            Parse { line: 0, message, .. } => Self::Whole(without_literal(&message)),
            Parse { line, col, message, .. } | Lex { line, col, message, .. } => {
                Self::At { line, column: col, problem: without_literal(&message) }
            }
            Exec(problem) => Self::Whole(problem),
            other => Self::Whole(other.to_string()),
        }
    }
}

/// The engine ends some messages with the token at fault.
fn without_literal(message: &str) -> String {
    let message = message.split(" (\"").next().unwrap_or_default();
    let quoting = ["invalid number", "invalid char literal"];
    quoting.into_iter().find(|start| message.starts_with(start)).unwrap_or(message).into()
}

#[derive(Clone)]
pub struct Template {
    text: Arc<str>,
    engine: gotmpl::Template,
    is_json: bool,
    chat: Option<Chat>,
    dry_run: bool,
}

impl std::fmt::Debug for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Template").field("is_json", &self.is_json).finish_non_exhaustive()
    }
}

impl Template {
    /// Checks every branch, and renders trial cases. The body is JSON if it looks like JSON and
    /// `content_type` does not say otherwise.
    pub fn compile(text: &str, content_type: Option<&str>) -> Result<Self, TemplateError> {
        limits::admit(text).map_err(TemplateError::Whole)?;
        let (main, defines) = Parser::new(text, "{{", "}}")?.parse()?;
        let mut trees = check::Trees::from([(MAIN.into(), main)]);
        for define in defines {
            if !(define.body.is_empty_tree() && trees.contains_key(&define.name)) {
                trees.insert(define.name, define.body);
            }
        }
        check::names(text, &trees).map_err(|fault| fault.locate(text))?;

        let mut engine = gotmpl::Template::new("").funcs(functions::all());
        for (name, mut tree) in trees {
            rewrite::tree(text, &mut tree);
            engine = engine.add_parse_tree(&name, tree);
        }
        let mut template =
            Self { text: text.into(), engine, is_json: false, chat: None, dry_run: false };
        let busy = trial::busy();
        let bodies: Vec<_> = busy.iter().map(|it| template.render(it)).collect::<Result<_, _>>()?;
        template.is_json = content_type.is_none_or(|it| it.to_ascii_lowercase().contains("json"))
            && bodies.iter().any(|body| json::is_attempted_by(body));
        if template.is_json {
            busy.iter().try_for_each(|notification| template.render(notification).map(drop))?;
            // A template may count on there being a pod, but what it does render must be valid.
            if let Ok(body) = template.execute(&trial::bare()) {
                body.finish().map_err(|fault| fault.locate(text))?;
            }
        }
        Ok(template)
    }

    /// As it was written, keys and all.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Keeps values from mentioning anyone in this chat. The template's own mentions still work.
    pub fn for_chat(self, chat: impl Into<Option<Chat>>) -> Self {
        Self { chat: chat.into(), ..self }
    }

    /// Sets the field `.DryRun`.
    pub fn in_dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// The body, which is blank if the template has nothing to say about this notification.
    pub fn render(&self, notification: &Notification) -> Result<String, TemplateError> {
        self.execute(notification)?.finish().map_err(|fault| fault.locate(&self.text))
    }

    fn execute(&self, notification: &Notification) -> Result<Body, TemplateError> {
        let body = Arc::new(Mutex::new(Body::new(self.is_json)));
        let (writer, budget) = (body.clone(), limits::Budget::default());
        let now = time::Time::utc(notification.time).value();
        self.engine
            .clone()
            .func("now", move |_| Ok(now.clone()))
            .func(rewrite::CHARGE, move |values| budget.charge(values))
            .func(rewrite::WRITE, move |piece| {
                writer.lock().write(piece)?;
                Ok(Value::from(""))
            })
            .execute_template_to_string(MAIN, &fields::of(notification, self.chat, self.dry_run))?;
        Ok(std::mem::take(&mut body.lock()))
    }
}

fn failure<T>(problem: impl Into<String>) -> gotmpl::Result<T> {
    Err(gotmpl::TemplateError::Exec(problem.into()))
}
