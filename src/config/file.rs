//! Turns the settings file into the text of each setting that it gives.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use ::config::{FileFormat, Format, Map, Value, ValueKind};

use super::list::{Key, List};
use super::settings::{LISTS, SECTIONS, Settings, spec, specs};
use super::table::Spec;
use super::types::{Pairs, Shape};
use super::wording::{did_you_mean, nearest, quoted};

/// As much as a ConfigMap or a Secret can hold.
const LARGEST_FILE: u64 = 1 << 20;

type Entries = Vec<(&'static Spec<Settings>, String)>;

/// One table of an array.
pub struct Table {
    pub list: &'static List<Settings>,
    /// Which one it is, for messages.
    pub title: String,
    pub entries: Vec<(&'static Key<Settings>, String)>,
}

pub fn parse(bytes: &[u8]) -> Result<(Entries, Vec<Table>), String> {
    let text = file_text(bytes)?;
    let mut table = FileFormat::Toml
        .parse(None, &text)
        .map_err(|error| without_excerpt(&error.to_string()) + &invisible_cause(&text))?;
    let (mut entries, mut tables) = (Vec::new(), Vec::new());
    for list in LISTS {
        let misshapen = || format!("{0} is a list of tables; write [[{0}]] above each", list.name);
        let Some(value) = table.remove(list.name) else { continue };
        let ValueKind::Array(items) = value.kind else { return Err(misshapen()) };
        for (index, item) in items.into_iter().enumerate() {
            let ValueKind::Table(keys) = item.kind else { return Err(misshapen()) };
            let title = format!("[[{}]] number {}", list.name, index + 1);
            let entries = list_entries(list, keys).map_err(|cause| format!("{title}: {cause}"))?;
            tables.push(Table { list, title, entries });
        }
    }
    flatten("", table, &mut entries)?;
    Ok((entries, tables))
}

/// Reads the settings file, or a file that a setting names.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

/// The text of a file, however it was saved. A byte order mark can make it UTF-16.
pub fn file_text(bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err("not UTF-8 text; save it as UTF-8".into());
    }
    Ok(text.replace("\r\n", "\n"))
}

fn list_entries(
    list: &List<Settings>,
    table: Map<String, Value>,
) -> Result<Vec<(&'static Key<Settings>, String)>, String> {
    let entry = |(name, value): (String, Value)| {
        let Some(key) = list.keys.iter().find(|key| key.name == name) else {
            // A key that is added at the end of a file lands in its last table.
            let stray = specs().any(|spec| spec.name() == name);
            let own = nearest(&name, list.keys.iter().map(|key| key.name)).filter(|_| !stray);
            let meant = own.map(String::from).or_else(|| nearest_key("", &name));
            return Err(format!("unknown key {}{}", quoted(&name), did_you_mean(meant)));
        };
        Ok((key, text(key.name, key.shape, value.kind)?))
    };
    BTreeMap::from_iter(table).into_iter().map(entry).collect()
}

/// The parser quotes the line at fault, which may hold a secret.
fn without_excerpt(message: &str) -> String {
    let is_excerpt = |line: &&str| {
        line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
    };
    message.lines().filter(|line| !is_excerpt(line)).collect::<Vec<_>>().join(": ")
}

/// Text copied from a web page can have spaces that look right and that TOML refuses.
fn invisible_cause(text: &str) -> String {
    let line = text.lines().position(|line| line.contains('\u{a0}'));
    line.map_or(String::new(), |index| format!(" (line {} has a no-break space)", index + 1))
}

fn flatten(prefix: &str, table: Map<String, Value>, entries: &mut Entries) -> Result<(), String> {
    // Sorted, so that the same file always gets the same complaint.
    for (name, value) in BTreeMap::from_iter(table) {
        let key = format!("{prefix}{name}");
        let is_section = SECTIONS.iter().any(|section| !key.is_empty() && section.name == key);
        match (spec(&key), value.kind) {
            (Some(spec), _) if entries.iter().any(|(seen, _)| seen.key == spec.key) => {
                return Err(format!("{key} is given twice"));
            }
            (Some(spec), kind) => entries.push((spec, text(spec.key, spec.shape, kind)?)),
            (None, ValueKind::Table(inner)) if is_section => {
                flatten(&format!("{key}."), inner, entries)?;
            }
            (None, _) if is_section => return Err(format!("{key} is a section; write [{key}]")),
            (None, ValueKind::Table(_) | ValueKind::Array(_)) if prefix.is_empty() => {
                let meant = did_you_mean(nearest_heading(&key));
                return Err(format!("unknown section {}{meant}", quoted(&key)));
            }
            (None, _) => {
                let meant = did_you_mean(nearest_key(prefix, &name));
                return Err(format!("unknown key {}{meant}", quoted(&key)));
            }
        }
    }
    Ok(())
}

fn nearest_heading(name: &str) -> Option<String> {
    let lists = || LISTS.iter().map(|list| list.name);
    let meant = nearest(name, SECTIONS.iter().map(|section| section.name).chain(lists()))?;
    Some(if lists().any(|list| list == meant) {
        format!("[[{meant}]]")
    } else {
        format!("[{meant}]")
    })
}

fn text(key: &str, shape: Shape, value: ValueKind) -> Result<String, String> {
    let not_words = || format!("{key} takes a list of strings, such as [\"a\", \"b\"]");
    match value {
        ValueKind::Array(items) if shape == Shape::Words => {
            let word = |item: Value| match item.kind {
                ValueKind::String(text) => Ok(text),
                _ => Err(not_words()),
            };
            Ok(items.into_iter().map(word).collect::<Result<serde_json::Value, _>>()?.to_string())
        }
        ValueKind::String(text) if key == "queue.hook_names" => Ok(text),
        _ if shape == Shape::Words => Err(not_words()),
        ValueKind::Table(table) if shape == Shape::Pairs => {
            let pair = |(name, value): (String, Value)| match value.kind {
                ValueKind::String(text) => Ok((name, text)),
                _ => Err(format!("{key} takes only strings; quote each name and value")),
            };
            let pairs = table.into_iter().map(pair).collect::<Result<Pairs, _>>()?;
            Ok(serde_json::Value::from_iter(pairs).to_string())
        }
        ValueKind::Table(_) | ValueKind::Array(_) => {
            Err(format!("{key} cannot be a list or a table"))
        }
        // As text, 1.10 would silently become "1.1".
        ValueKind::Float(_) if shape == Shape::Text => Err(format!("{key} needs quotes")),
        scalar => Ok(scalar.to_string()),
    }
}

/// A key may be misspelt, in the wrong section, or named after its flag.
fn nearest_key(prefix: &str, name: &str) -> Option<String> {
    let meant = nearest(name, specs().flat_map(|spec| [spec.name(), spec.flag]))?;
    let matches = || specs().filter(|spec| spec.name() == meant || spec.flag == meant);
    let spec = matches().find(|spec| spec.key.starts_with(prefix)).or(matches().next())?;
    Some(match spec.key.split_once('.') {
        Some((section, leaf)) => format!("{leaf} under [{section}]"),
        None => format!("{}, above the first section", spec.key),
    })
}
