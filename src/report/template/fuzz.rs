//! What must hold of any template. See [`crate::fuzz`].

#![allow(clippy::unwrap_used)]

use super::{Template, TemplateError, fields, functions, trial};

pub fn template(text: &str) {
    let template = match Template::compile(text, None) {
        Ok(template) => template,
        Err(TemplateError::At { line, .. }) => {
            return assert!((1..=text.split('\n').count()).contains(&line), "line {line}");
        }
        Err(TemplateError::Whole(_)) => return,
    };
    let mut notification = trial::unlabelled();
    notification.event.description = "\"}\\\n\0é".into();
    let Ok(body) = template.render(&notification) else { return };
    assert!(body.len() <= 1 << 20);
    if template.is_json {
        assert!(body.trim().is_empty() || super::json::is_valid(&body), "{body}");
        return;
    }
    // Where the engine can run the template as it was written, rewriting changes nothing.
    let engine = gotmpl::Template::new("").funcs(functions::all()).parse(text);
    let data = fields::of(&notification, None, false);
    if let Ok(plain) = engine.and_then(|engine| engine.execute_to_string(&data)) {
        assert_eq!(body, plain);
    }
}
