//! Renders the example file and the reference page, and tests that the committed copies are true.

use std::path::Path;

use super::legacy::LEGACY;
use super::render::{assignment, fate, wrap};
use super::settings::{LISTS, SECTIONS, Settings, specs};

const REGENERATE: &str = "LIFEBOAT_REGENERATE";

const EXAMPLE_HEAD: &str = "\
# Every Lifeboat setting at its default. Use it with `lifeboat --config FILE`, keeping only the keys
# that you change. A variable or a flag overrides the file. See docs/settings.md.
";

const PAGE_HEAD: &str = r#"# Settings

<!-- Generated from src/config: LIFEBOAT_REGENERATE=1 cargo test generated -->

Each setting has a key in a TOML file, a variable and a flag. A flag overrides the variable, which
overrides the file. Name the file with `--config FILE` or `LIFEBOAT_CONFIG`;
[config.example.toml](../config.example.toml) shows every key at its default. The flags and variables of
aws-node-termination-handler (NTH) keep their names.

`--check-config` checks the settings, prints them as TOML with secrets hidden, and exits. It connects to
nothing.

```sh
NODE_NAME=worker-1 lifeboat --config config.example.toml --taint-node --check-config
```

## Writing values

| Kind | Rule |
|---|---|
| Flag | `-name` and `--name` are the same. The value follows `=` or a space. The last repeat wins |
| Switch | `1`, `t`, `T`, `true`, `True`, `TRUE`, or the same forms of false. A bare flag is true, and its value needs `=`: `--dry-run=false` |
| Number | Decimal. A flag also takes `0x`, `0o`, `0b`, and a leading `0` as octal |
| Duration | Whole seconds, or with units: `250ms`, `90s`, `1h30m` |
| Empty | An empty variable is unset. An empty flag is a value |
| Other words | Flags end at `--` or at the first word that is not one, and the rest is ignored with a warning. The very first word is a command: `run` is the default |
| File | UTF-8 or UTF-16, with or without CRLF, up to 1 MiB. UTF-16 needs a byte order mark |

## Bad values

An unknown flag or key, or a bad value, stops Lifeboat at start-up with its name and the nearest valid
spelling. The exit code is 2 for a flag, and 1 for a variable, the file, or settings that do not go
together.

NTH starts with some bad values. In a flag or variable, Lifeboat only warns about these:

| Bad value | Result |
|---|---|
| An unknown taint effect; workers, tries, burst or a port out of range; a bad probe path | The default applies |
| Bad Event annotations with Events off; a visibility timeout out of range in node mode | The default applies |
| A bad webhook URL, headers or proxy | The webhook is off |
"#;

fn example() -> String {
    let defaults = Settings::default();
    let mut out = EXAMPLE_HEAD.to_owned();
    for section in SECTIONS {
        if !section.name.is_empty() {
            out += &format!("\n{}[{}]\n", wrap("# ", section.doc), section.name);
        }
        for spec in section.specs {
            out += &format!("\n{}# --{}, {}\n", wrap("# ", spec.doc), spec.flag, spec.variable);
            out += &assignment(spec, &defaults);
        }
    }
    for list in LISTS {
        out += &format!(
            "\n{}# The values below are examples.\n# [[{}]]\n",
            wrap("# ", list.doc),
            list.name
        );
        for key in list.keys {
            out += &format!("\n{}# {} = {}\n", wrap("# ", key.doc), key.name, key.example);
        }
    }
    out
}

fn page() -> String {
    let defaults = Settings::default();
    let mut out = PAGE_HEAD.to_owned();
    for section in SECTIONS {
        out += &match section.name {
            "" => "\n## Top level\n\n".into(),
            name => format!("\n## `[{name}]`\n\n"),
        };
        out += &wrap("", section.doc);
        out += "\n| Key | Flag and variable | Default | Meaning |\n|---|---|---|---|\n";
        for spec in section.specs {
            let default = match (spec.show)(&defaults) {
                long if long.len() > 60 => "in the example file".into(),
                short => format!("`{short}`"),
            };
            let (name, flag, variable, doc) = (spec.name(), spec.flag, spec.variable, spec.doc);
            out += &format!("| `{name}` | `--{flag}`<br>`{variable}` | {default} |{doc} |\n");
        }
    }
    for list in LISTS {
        out += &format!("\n## `[[{}]]`\n\n{}", list.name, wrap("", list.doc));
        out +=
            "These keys have no flag or variable.\n\n| Key | Example | Meaning |\n|---|---|---|\n";
        for key in list.keys {
            out += &format!("| `{}` | `{}` |{} |\n", key.name, key.example, key.doc);
        }
    }
    out += "\n## Also accepted\n\nThese have no key. A deprecated name logs a warning, and applies only if \
            its replacement is given\nneither as a flag nor as a variable.\n\n\
            | Flag | Variable | Meaning |\n|---|---|---|\n";
    for legacy in LEGACY {
        out += &format!("| `--{}` | `{}` | {} |\n", legacy.flag, legacy.variable, fate(legacy));
    }
    out
}

fn assert_current(name: &str, expected: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    if std::env::var_os(REGENERATE).is_some() {
        std::fs::write(&path, expected).unwrap();
    }
    let committed = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    assert!(committed == expected, "{name} is stale; run `{REGENERATE}=1 cargo test generated`");
}

#[test]
fn the_example_file_is_current() {
    assert_current("config.example.toml", &example());
}

#[test]
fn the_settings_page_is_current() {
    assert_current("docs/settings.md", &page());
}

#[test]
fn the_example_file_gives_every_setting_its_default() {
    let (entries, _) = super::file::parse(example().as_bytes()).unwrap();
    assert_eq!(entries.len(), specs().count());
    let mut settings = Settings::default();
    for (spec, text) in entries {
        (spec.set)(&mut settings, &text).unwrap();
    }
    assert_eq!(settings, Settings::default());
}

#[test]
fn every_example_of_a_list_key_is_a_valid_value() {
    for list in LISTS {
        let lines = list.keys.iter().map(|key| format!("{} = {}\n", key.name, key.example));
        let file = format!("[[{}]]\n{}", list.name, lines.collect::<String>());
        let (_, tables) = super::file::parse(file.as_bytes()).unwrap();
        let mut settings = Settings::default();
        (list.add)(&mut settings);
        assert_eq!(tables[0].entries.len(), list.keys.len());
        for (key, text) in &tables[0].entries {
            assert_eq!((key.set)(&mut settings, text), Ok(()), "{}", key.name);
        }
    }
}
