//! Flags, variables and the settings file.

use super::assert_plain;
use crate::config::{self, Environment, Error, Loaded, Request, Settings};

/// The input's first lines are arguments (`-…`) and variables (`NAME=…`). The rest is the file.
pub fn settings(input: &[u8]) {
    let (mut args, mut variables, mut file) = (Vec::new(), Environment::new(), input);
    for line in input.split_inclusive(|&byte| byte == b'\n') {
        let text = String::from_utf8_lossy(line);
        let text = text.trim_end_matches('\n');
        match text.split_once('=') {
            _ if text.starts_with('-') => args.extend(text.split(' ').map(String::from)),
            Some((name, value)) if name.starts_with(char::is_uppercase) => {
                variables.insert(name.into(), value.into());
            }
            _ => break,
        }
        file = &file[line.len()..];
    }
    variables.entry("NODE_NAME".into()).or_insert("worker-7".into());

    let Loaded { mut settings, warnings } = match load(&args, variables, file) {
        Ok(Request::Run(loaded) | Request::Check(loaded)) => loaded,
        Ok(Request::Help | Request::Version) => return,
        Err(refusal) => return assert_plain(&refusal),
    };
    warnings.iter().for_each(assert_plain);

    // What `--check-config` prints is a file that gives the same settings, secrets aside.
    forget_secrets(&mut settings);
    let printed = config::effective(&settings);
    match load(&[], Environment::new(), printed.as_bytes()) {
        Ok(Request::Run(again)) => assert_eq!(again.settings, settings, "{printed}"),
        other => panic!("{other:?} from\n{printed}"),
    }
}

fn load(args: &[String], mut variables: Environment, file: &[u8]) -> Result<Request, Error> {
    variables.insert("LIFEBOAT_CONFIG".into(), "settings.toml".into());
    config::load(args, &variables, |_| Ok(file.into()))
}

fn forget_secrets(settings: &mut Settings) {
    let webhook = &mut settings.webhook;
    (webhook.url, webhook.proxy) = (None, None);
    webhook.headers = Settings::default().webhook.headers;
    webhook.template = Settings::default().webhook.template;
    for target in &mut settings.notify {
        if target.url.take().is_some() {
            target.url_env = Some("URL".into());
        }
        target.template = target.template.take().map(|_| webhook.template.clone());
        (target.headers, target.proxy) = (webhook.headers.clone(), None);
    }
}
