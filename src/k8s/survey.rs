//! Whole lists, read once and a page at a time, for commands that watch nothing.

use std::time::Duration;

use super::wire::{self, Wire};
use super::{Api, ApiError};

/// Only one page of whole objects is in memory at a time.
const PAGE: &str = "1000";
const TRIES: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum Filter<'a> {
    All,
    Namespace(&'a str),
    /// The Node of this name, or the pods on it.
    Node(&'a str),
    /// A label selector, which the API server parses.
    Labels(&'a str),
}

impl Api {
    /// A consistent list of every object that passes the filter.
    pub async fn survey<T: Wire>(&self, filter: Filter<'_>) -> Result<Vec<T>, ApiError> {
        let (mut items, mut token) = (Vec::new(), None);
        loop {
            let page = wire::page(&self.get_patiently(&path::<T>(filter, token)).await?)?;
            items.extend(page.items);
            token = page.next;
            if token.is_none() {
                return Ok(items);
            }
        }
    }

    /// A busy server sheds large lists first, and one such refusal should not waste the others.
    async fn get_patiently(&self, path: &str) -> Result<Vec<u8>, ApiError> {
        for _ in 1..TRIES {
            match self.get(path).await {
                Err(ApiError::Refused(refusal)) if matches!(refusal.code, 429 | 502..=504) => {
                    let pause = refusal.retry_after.unwrap_or(Duration::from_secs(1));
                    tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
                }
                outcome => return outcome,
            }
        }
        self.get(path).await
    }
}

fn path<T: Wire>(filter: Filter, token: Option<String>) -> String {
    let mut collection = T::COLLECTION.to_owned();
    let mut query = form_urlencoded::Serializer::new(String::new());
    match filter {
        Filter::All => {}
        Filter::Namespace(namespace) => {
            let resource = collection.rfind('/').unwrap_or_default();
            collection.insert_str(resource, &format!("/namespaces/{namespace}"));
        }
        Filter::Node(name) => {
            query.append_pair("fieldSelector", &format!("{}={name}", T::NODE_FIELD));
        }
        Filter::Labels(selector) => {
            query.append_pair("labelSelector", selector);
        }
    }
    query.append_pair("limit", PAGE).extend_pairs(token.map(|token| ("continue", token)));
    format!("{collection}?{}", query.finish())
}
