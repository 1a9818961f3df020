//! The macro behind the arrays of tables, such as `[[notify]]`. Only the file can give them.

use super::parse::Problem;
use super::types::Shape;

/// One array of tables in `S`.
pub struct List<S: 'static> {
    pub name: &'static str,
    #[cfg(test)]
    pub doc: &'static str,
    pub keys: &'static [Key<S>],
    pub len: fn(&S) -> usize,
    /// Appends a table with every key at its default.
    pub add: fn(&mut S),
    /// Checks that the last table's keys go together, and with the tables before it.
    pub complete: fn(&mut S) -> Result<(), String>,
}

/// One key of such a table.
pub struct Key<S> {
    pub name: &'static str,
    #[cfg(test)]
    pub doc: &'static str,
    /// A value as the file would give it.
    #[cfg(test)]
    pub example: &'static str,
    pub shape: Shape,
    pub secret: bool,
    /// Sets it in the last table.
    pub set: fn(&mut S, &str) -> Result<(), Problem>,
    pub show: fn(&S, usize) -> Option<String>,
}

/// Turns rows of `field: Type = default, parser, "example";` into a struct for each table, and
/// `LISTS`. The function after the struct's name completes the last table, given the earlier ones.
macro_rules! lists {
    ($($(#[doc = $about:literal])+ $list:ident: $name:ident, $complete:path {$(
        $(#[doc = $doc:literal])+
        $field:ident: $type:ty = $default:expr, $parse:expr, $example:literal;
    )+})+) => {
        $(settings!(@struct $name [$($about)+] [] $(
            $(#[doc = $doc])+ $field: $type = $default, $parse, $example;
        )+);)+

        pub(super) static LISTS: &[List<Settings>] = &[$(List {
            name: stringify!($list),
            #[cfg(test)]
            doc: concat!($($about),+),
            keys: &[$(Key {
                name: stringify!($field),
                #[cfg(test)]
                doc: concat!($($doc),+),
                #[cfg(test)]
                example: $example,
                shape: <$type as Value>::SHAPE,
                secret: <$type as Value>::SECRET,
                set: |all, text| {
                    let parse: fn(&str) -> Result<$type, Problem> = $parse;
                    if let Some(last) = all.$list.last_mut() {
                        last.$field = parse(text)?;
                    }
                    Ok(())
                },
                show: |all, index| all.$list.get(index).map(|table| table.$field.to_toml()),
            }),+],
            len: |all| all.$list.len(),
            add: |all| all.$list.push($name::default()),
            complete: |all| match all.$list.split_last_mut() {
                Some((last, earlier)) => $complete(last, earlier),
                None => Ok(()),
            },
        }),+];
    };
}

pub(super) use lists;
