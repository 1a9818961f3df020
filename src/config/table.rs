//! The macro behind the table of settings, and what it records about each row.

use super::parse::Problem;
use super::types::Shape;

/// One setting of `S`.
pub struct Spec<S> {
    /// Its dotted path in the file.
    pub key: &'static str,
    pub flag: &'static str,
    pub variable: &'static str,
    pub doc: &'static str,
    pub shape: Shape,
    pub secret: bool,
    pub set: fn(&mut S, &str) -> Result<(), Problem>,
    pub show: fn(&S) -> String,
}

impl<S> Spec<S> {
    /// Its key within its section.
    pub fn name(&self) -> &'static str {
        self.key.split_once('.').map_or(self.key, |(_, name)| name)
    }
}

/// One table of the file. The top level has an empty name.
pub struct Section<S: 'static> {
    pub name: &'static str,
    pub doc: &'static str,
    pub specs: &'static [Spec<S>],
}

/// Turns rows of `field: Type = default, parser, "flag", "VARIABLE";` into `Settings`, a struct
/// for each section, their defaults, and `SECTIONS`.
macro_rules! settings {
    (
        $(#[doc = $top_doc:literal])+
        { $($top:tt)+ }
        [$($list:ident: $item:ident),*]
        $($(#[doc = $doc:literal])+ $section:ident: $name:ident { $($rows:tt)+ })+
    ) => {
        settings!(@struct Settings [$($top_doc)+] [$($section: $name,)+ $($list: Vec<$item>,)*] $($top)+);
        $(settings!(@struct $name [$($doc)+] [] $($rows)+);)+

        pub(super) static SECTIONS: &[Section<Settings>] = &[
            Section { name: "", doc: concat!($($top_doc),+), specs: settings!(@specs [] $($top)+) },
            $(Section {
                name: stringify!($section),
                doc: concat!($($doc),+),
                specs: settings!(@specs [$section] $($rows)+),
            }),+
        ];
    };
    // `lists!` makes its structs here too.
    (@struct $name:ident [$($about:literal)+] [$($section:ident: $inner:ty,)*] $(
        $(#[doc = $doc:literal])+
        $field:ident: $type:ty = $default:expr, $parse:expr, $($rest:literal),+;
    )+) => {
        $(#[doc = $about])+
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $field: $type,)+
            $(pub $section: $inner,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)+ $($section: <$inner>::default(),)* }
            }
        }
    };
    (@specs $section:tt $(
        $(#[doc = $doc:literal])+
        $field:ident: $type:ty = $default:expr, $parse:expr, $flag:literal, $variable:literal;
    )+) => {
        &[$(Spec {
            key: settings!(@key $section $field),
            flag: $flag,
            variable: $variable,
            doc: concat!($($doc),+),
            shape: <$type as Value>::SHAPE,
            secret: <$type as Value>::SECRET,
            set: |all, text| {
                let parse: fn(&str) -> Result<$type, Problem> = $parse;
                parse(text).map(|value| settings!(@field all $section $field) = value)
            },
            show: |all| settings!(@field all $section $field).to_toml(),
        }),+]
    };
    (@key [$($section:ident)?] $field:ident) => {
        concat!($(stringify!($section), ".",)? stringify!($field))
    };
    (@field $all:ident [$($section:ident)?] $field:ident) => { $all$(.$section)?.$field };
}

pub(super) use settings;
