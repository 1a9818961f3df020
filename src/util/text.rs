//! Small pieces of wording, and text from outside made safe to show.

/// The longest line of help or of a report.
pub const WIDTH: usize = 100;

/// As in "1 pod" and "2 pods".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Keeps its spacing, and cannot steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Its words on one line, which can forge no other.
pub fn one_line(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let words = text.split(|c: char| c.is_whitespace() || c.is_control() || reorders(c));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Its words as printable lines, each of which starts with `indent`.
pub fn wrap(indent: &str, text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in printable(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", word]),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n") + "\n"
}

/// One line of at most `longest` characters.
pub fn clip(text: &str, longest: usize) -> String {
    let line = one_line(text);
    if line.chars().count() <= longest {
        return line;
    }
    line.chars().take(longest.saturating_sub(1)).chain(['…']).collect()
}

/// A message that quotes outside text, as one line that shows its control characters.
pub fn excerpt(message: &str) -> String {
    // In bytes. The start of a message says where, and its end says why.
    const START: usize = 400;
    const END: usize = 200;
    let mut line = String::new();
    for c in message.chars() {
        if c.is_control() { line.extend(c.escape_debug()) } else { line.push(c) }
    }
    if line.len() > START + END {
        let middle = line.floor_char_boundary(START)..line.ceil_char_boundary(line.len() - END);
        line.replace_range(middle, "...");
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_a_long_message_loses_its_middle() {
        assert_eq!(excerpt("a\n\u{1b}[31m \"é\""), "a\\n\\u{1b}[31m \"é\"");
        let (start, end) = ("é".repeat(200), "ü".repeat(100));
        assert_eq!(excerpt(&format!("{start}{end}")), format!("{start}{end}"));
        assert_eq!(excerpt(&format!("{start}x{end}")), format!("{start}...{end}"));
    }
}
