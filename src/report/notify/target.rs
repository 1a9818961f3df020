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
    moments: Vec<Moment>,
    /// `None` for all.
    kinds: Option<Vec<Kind>>,
    style: Style,
    dry_run: bool,
    /// The answers after which nothing more may be posted.
    final_statuses: &'static [u16],
    pub(super) wire: Box<dyn Wire>,
}

enum Style {
    Chat(Chat),
    CloudEvent,
    Template(Box<Template>),
}

impl Style {
    fn template(&self) -> &str {
        match self {
            Self::Template(template) => template.text(),
            Self::Chat(_) | Self::CloudEvent => "",
        }
    }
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
        webhook.transpose().into_iter().chain(listed).collect()
    }

    fn webhook(settings: &WebhookSettings, dry_run: bool) -> Result<Option<Self>, String> {
        let Some(url) = &settings.url else { return Ok(None) };
        let headers = settings.headers.expose();
        let style = template(
            &settings.template,
            settings.template_file.as_deref(),
            headers,
            url.expose(),
            dry_run,
        )?;
        let wire =
            Http::new(url.expose().clone(), headers, settings.proxy.clone(), style.template())?;
        Ok(Some(Self {
            name: WEBHOOK_NAME.into(),
            moments: vec![Moment::Summary],
            kinds: None,
            final_statuses: final_statuses(&style, url.expose()),
            style,
            dry_run,
            wire: Box::new(wire),
        }))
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
        let style = match format {
            NotifyFormat::Slack => Style::Chat(Chat::Slack),
            NotifyFormat::Teams => Style::Chat(Chat::Teams),
            NotifyFormat::Discord => Style::Chat(Chat::Discord),
            NotifyFormat::CloudEvents => Style::CloudEvent,
            NotifyFormat::Template => {
                let text = settings.template.as_deref().unwrap_or_default();
                template(text, settings.template_file.as_deref(), &headers, &url, dry_run)?
            }
        };
        Ok(Self {
            name: settings.name.clone(),
            moments: settings.phases.iter().map(|phase| moment(*phase)).collect(),
            kinds: Some(settings.kinds.clone()),
            final_statuses: final_statuses(&style, &url),
            wire: Box::new(Http::new(url, &headers, settings.proxy.clone(), style.template())?),
            style,
            dry_run,
        })
    }

    /// Posts once, whatever the target's phases and kinds, with no queue and no retry.
    pub async fn post_now(&self, notification: Notification) -> Result<(), Failure> {
        let now = notification.time;
        self.wire.post(&self.body(&[Arc::new(notification)], now)?).await
    }

    pub(super) fn wants(&self, notification: &Notification) -> bool {
        self.moments.contains(&notification.moment)
            && self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&notification.event.kind))
    }

    pub(super) fn is_chat(&self) -> bool {
        matches!(self.style, Style::Chat(_))
    }

    pub(super) fn is_gone_after(&self, status: u16) -> bool {
        self.final_statuses.contains(&status)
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

/// Discord bans a sender that keeps posting to a webhook that was deleted, and CloudEvents has 410
/// for a receiver that is retired.
fn final_statuses(style: &Style, url: &Url) -> &'static [u16] {
    match (style, chat_at(url)) {
        (Style::Chat(Chat::Discord), _) | (_, Some(template::Chat::Discord)) => &[401, 404],
        (Style::CloudEvent, _) => &[410],
        _ => &[],
    }
}

fn moment(phase: NotifyPhase) -> Moment {
    match phase {
        NotifyPhase::Noticed => Moment::Noticed,
        NotifyPhase::Finished => Moment::Finished,
        NotifyPhase::Failed => Moment::Failed,
        NotifyPhase::Cancelled => Moment::Cancelled,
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

fn template(
    text: &str,
    file: Option<&Path>,
    headers: &Pairs,
    url: &Url,
    dry_run: bool,
) -> Result<Style, String> {
    let origin = file.map_or("template".into(), |path| format!("template_file {path:?}"));
    file.map_or_else(|| Ok(text.into()), read)
        .and_then(|text| {
            Template::compile(&text, content_type(headers)).map_err(|error| error.to_string())
        })
        .map(|template| match chat_at(url) {
            Some(chat) => template.for_chat(chat),
            None => template,
        })
        .map(|template| Style::Template(Box::new(template.in_dry_run(dry_run))))
        .map_err(|cause| format!("{origin}: {cause}"))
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
