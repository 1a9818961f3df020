//! One receiver, as its settings describe it: what it wants, in which form, and where.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use reqwest::Url;

use super::chat::Chat;
use super::cloud_event;
use super::wire::{Failure, Http, Wire};
use crate::config::{
    self, NotifyFormat, NotifyPhase, NotifySettings, Pairs, Settings, WEBHOOK_NAME, WebhookSettings,
};
use crate::model::Kind;
use crate::report::notification::{Moment, Notification};
use crate::report::template::{self, Template};

#[derive(Debug, thiserror::Error)]
#[error("{target}: {cause}")]
pub struct SetupError {
    target: String,
    cause: String,
}

pub struct Target {
    pub name: String,
    /// NTH's webhook has none, and gets every summary.
    interests: Option<(Vec<NotifyPhase>, Vec<Kind>)>,
    style: Style,
    dry_run: bool,
    cluster: String,
    is_discord: bool,
    pub(super) wire: Box<dyn Wire>,
}

enum Style {
    Chat(Chat),
    CloudEvent,
    Template(Box<Template>),
}

impl Target {
    /// Reads the files and variables that the settings name, and connects to nothing.
    pub fn all(settings: &Settings) -> Result<Vec<Self>, SetupError> {
        let webhook = Self::webhook(&settings.webhook, settings.dry_run)
            .map_err(|cause| SetupError { target: WEBHOOK_NAME.into(), cause });
        let listed = settings.notify.iter().map(|target| {
            Self::listed(target, settings.dry_run).map_err(|cause| SetupError {
                target: format!("[[notify]] {}", target.name),
                cause,
            })
        });
        let named = |target| Self { cluster: settings.cluster_name.clone(), ..target };
        webhook.transpose().into_iter().chain(listed).map(|it| it.map(named)).collect()
    }

    fn webhook(settings: &WebhookSettings, dry_run: bool) -> Result<Option<Self>, String> {
        let Some(url) = &settings.url else { return Ok(None) };
        let as_listed = NotifySettings {
            name: WEBHOOK_NAME.into(),
            template: Some(settings.template.clone()),
            template_file: settings.template_file.clone(),
            proxy: settings.proxy.clone(),
            ..NotifySettings::default()
        };
        let (url, headers) = (url.expose().clone(), settings.headers.expose());
        let target = Self::new(&as_listed, NotifyFormat::Template, url, headers, dry_run)?;
        Ok(Some(Self { interests: None, ..target }))
    }

    pub(super) fn listed(settings: &NotifySettings, dry_run: bool) -> Result<Self, String> {
        let format = settings.format.ok_or("format is required")?;
        let mut url = url(settings)?.expose().clone();
        if format == NotifyFormat::Discord && !url.query_pairs().any(|(name, _)| name == "wait") {
            // Otherwise Discord reports success for a message that it does not keep.
            url.query_pairs_mut().append_pair("wait", "true");
        }
        let mut headers = settings.headers.expose().clone();
        if content_type(&headers).is_none() {
            let subtype =
                if format == NotifyFormat::CloudEvents { "cloudevents+json" } else { "json" };
            headers.insert("content-type".into(), format!("application/{subtype}"));
        }
        Self::new(settings, format, url, &headers, dry_run)
    }

    fn new(
        settings: &NotifySettings,
        format: NotifyFormat,
        url: Url,
        headers: &Pairs,
        dry_run: bool,
    ) -> Result<Self, String> {
        let chat = chat_at(&url);
        let style = match format {
            NotifyFormat::Slack => Style::Chat(Chat::Slack),
            NotifyFormat::Teams => Style::Chat(Chat::Teams),
            NotifyFormat::Discord => Style::Chat(Chat::Discord),
            NotifyFormat::CloudEvents => Style::CloudEvent,
            NotifyFormat::Template => {
                let template = template(settings, headers)?.for_chat(chat).in_dry_run(dry_run);
                Style::Template(Box::new(template))
            }
        };
        let text = if let Style::Template(template) = &style { template.text() } else { "" };
        // A template that was written for NTH does not look at `.DryRun`.
        let mut headers = headers.clone();
        headers.extend(dry_run.then(|| ("lifeboat-dry-run".into(), "true".into())));
        Ok(Self {
            cluster: String::new(),
            name: settings.name.clone(),
            interests: Some((settings.phases.clone(), settings.kinds.clone())),
            is_discord: format == NotifyFormat::Discord || chat == Some(template::Chat::Discord),
            wire: Box::new(Http::new(url, &headers, settings.proxy.clone(), text)?),
            style,
            dry_run,
        })
    }

    /// Posts once, whatever the target's phases and kinds, with no queue and no retry.
    pub async fn post_now(&self, notification: Notification) -> Result<(), Failure> {
        let now = notification.time;
        let notification = Notification { cluster: self.cluster.clone(), ..notification };
        self.wire.post(&self.body(&[Arc::new(notification)], now)?).await
    }

    pub(super) fn wants(&self, notification: &Notification) -> bool {
        let is_summary = notification.moment == Moment::Summary;
        let Some((phases, kinds)) = &self.interests else { return is_summary };
        let was_paged = phases.contains(&NotifyPhase::Failed)
            && kinds.iter().any(|kind| notification.ends_pages.contains(kind));
        // In a chat, the post that follows would say the same again.
        let is_redundant = notification.moment == Moment::Casualties
            && self.is_chat()
            && phases.contains(&NotifyPhase::Finished);
        let is_chosen =
            phases.contains(&notification.phase()) && kinds.contains(&notification.event.kind);
        was_paged || (is_chosen && !is_summary && !is_redundant)
    }

    pub(super) fn is_chat(&self) -> bool {
        matches!(self.style, Style::Chat(_))
    }

    /// Discord bans a sender that keeps posting to a webhook that was deleted, and CloudEvents has
    /// 410 for a receiver that is retired.
    pub(super) fn is_gone_after(&self, status: u16) -> bool {
        if self.is_discord {
            return matches!(status, 401 | 404);
        }
        status == 410 && matches!(self.style, Style::CloudEvent)
    }

    /// Only a chat is given more than one notification.
    pub(super) fn body(
        &self,
        batch: &[Arc<Notification>],
        now: Timestamp,
    ) -> Result<String, Failure> {
        match (&self.style, batch) {
            (Style::Chat(chat), _) => Ok(chat.body(batch, now, self.dry_run)),
            (Style::CloudEvent, [notification]) => {
                Ok(cloud_event::body(notification, self.dry_run))
            }
            (Style::Template(template), [notification]) => template
                .render(notification)
                .map_err(|error| Failure::Unsendable(error.to_string())),
            _ => Err(Failure::Unsendable("this format has no digest".into())),
        }
    }
}

fn url(settings: &NotifySettings) -> Result<config::Secret<Url>, String> {
    let (origin, text) = match (&settings.url, &settings.url_file, &settings.url_env) {
        (Some(url), ..) => return Ok(url.clone()),
        // The path is left out, in case the URL itself was written there.
        (_, Some(path), _) => ("url_file".into(), read(path)),
        (.., Some(name)) => {
            (format!("url_env {name}"), std::env::var(name).map_err(|_| "not set".into()))
        }
        _ => return Err("a URL is required".into()),
    };
    text.and_then(|text| config::secret_url(&text)).map_err(|cause| format!("{origin}: {cause}"))
}

fn template(settings: &NotifySettings, headers: &Pairs) -> Result<Template, String> {
    let (origin, text) = match &settings.template_file {
        Some(path) => (format!("template_file {path:?}"), read(path)),
        None => ("template".into(), Ok(settings.template.clone().unwrap_or_default())),
    };
    let text = text.map_err(|cause| format!("{origin}: {cause}"))?;
    Template::compile(&text, content_type(headers)).map_err(|cause| format!("{origin}: {cause}"))
}

/// A template does not say whom it is for, but these services are known by their hosts.
fn chat_at(url: &Url) -> Option<template::Chat> {
    match url.host_str()? {
        "hooks.slack.com" | "hooks.slack-gov.com" => Some(template::Chat::Slack),
        "discord.com" | "discordapp.com" | "ptb.discord.com" | "canary.discord.com" => {
            Some(template::Chat::Discord)
        }
        _ => None,
    }
}

fn content_type(headers: &Pairs) -> Option<&str> {
    let header = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    header.map(|(_, value)| value.as_str())
}

fn read(path: &Path) -> Result<String, String> {
    config::file_text(&config::read_file(path).map_err(|error| format!("cannot read it: {error}"))?)
}
