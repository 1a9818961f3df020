//! Bounds on what one rendering may use.

use std::sync::atomic::{AtomicUsize, Ordering};

use gotmpl::{Result, Value};

use super::failure;

const TEMPLATE_BYTES: usize = 64 << 10;
/// Each method in a chain such as `.Time.UTC.Unix` becomes a level of nesting, which takes stack.
pub const CHAIN: usize = 8;
/// The engine's parser follows `else if` by a recursion that it does not bound.
const ELSE_BRANCHES: usize = 500;
/// For the body, and for any one value.
const BYTES: usize = 1 << 20;
/// Bytes handled, where each value and each step counts as `STEP` more.
const WORK: usize = 16 << 20;
const STEP: usize = 32;
const DEPTH: usize = 32;
const PRINTF_VERBS: usize = 64;

/// Refuses a template that is too much to parse.
pub fn admit(text: &str) -> std::result::Result<(), String> {
    let goes_on = |rest: &&str| ["if", "with"].iter().any(|it| rest.trim_start().starts_with(it));
    if text.len() > TEMPLATE_BYTES {
        Err(format!("the template is over {TEMPLATE_BYTES} bytes"))
    } else if text.split("else").skip(1).filter(goes_on).count() > ELSE_BRANCHES {
        Err(format!("the template has over {ELSE_BRANCHES} of `else if` and `else with`"))
    } else {
        Ok(())
    }
}

/// Refuses a size before it is allocated.
pub fn fit(bytes: usize) -> Result<()> {
    if bytes > BYTES { failure("the body or a value in it is over 1 MiB") } else { Ok(()) }
}

/// Passes a `printf` format on, unless its verbs could multiply a value past all bounds.
pub fn format(values: &[Value]) -> Result<Value> {
    let format = values.first().cloned().unwrap_or(Value::Nil);
    if format.as_str().is_some_and(|format| format.matches('%').count() > PRINTF_VERBS) {
        return failure(format!("printf: the format has over {PRINTF_VERBS} verbs"));
    }
    Ok(format)
}

/// The engine bounds only depth and iterations. It counts neither calls that fan out, nor what an
/// iteration costs, nor how many large values are held at once.
#[derive(Default)]
pub struct Budget {
    spent: AtomicUsize,
}

impl Budget {
    /// Pays for a value and passes it on.
    pub fn charge(&self, values: &[Value]) -> Result<Value> {
        let value = values.first().cloned().unwrap_or(Value::Nil);
        let cost = weight(&value, 0)?;
        fit(cost)?;
        if self.spent.fetch_add(cost, Ordering::Relaxed) > WORK {
            return failure("the template does too much work");
        }
        Ok(value)
    }
}

fn weight(value: &Value, depth: usize) -> Result<usize> {
    if depth > DEPTH {
        return failure(format!("a value is nested over {DEPTH} deep"));
    }
    let inner = |value| weight(value, depth + 1);
    let contents: Result<usize> = match value {
        Value::String(text) => Ok(text.len()),
        Value::List(items) => items.iter().map(inner).sum(),
        Value::Map(map) => map.iter().map(|(key, value)| Ok(key.len() + inner(value)?)).sum(),
        _ => Ok(0),
    };
    Ok(STEP + contents?)
}
