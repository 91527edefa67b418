//! Lines of styled text, and fitting them to a width.
//!
//! Text is made printable as it enters a [`Line`], so no name can reach a terminal unescaped.

use std::ops::Add;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::units::printable;

/// Sets in the lines under a marker's headline.
pub const INDENT: &str = "      ";

/// What a piece of text means. Colour only ever repeats what the words say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Chart,
    Good,
    Slow,
    Bad,
}

impl Tone {
    pub fn of(self, text: impl AsRef<str>) -> Line {
        Line(vec![(self, printable(text.as_ref()))])
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line(Vec<(Tone, String)>);

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        Tone::Plain.of(text)
    }
}

impl<T: Into<Line>> Add<T> for Line {
    type Output = Self;

    fn add(mut self, other: T) -> Self {
        self.0.extend(other.into().0);
        self
    }
}

impl Line {
    pub fn spaces(count: usize) -> Self {
        " ".repeat(count).into()
    }

    pub fn spans(&self) -> impl Iterator<Item = (Tone, &str)> {
        self.0.iter().filter(|(_, text)| !text.is_empty()).map(|(tone, text)| (*tone, &**text))
    }

    /// In terminal columns.
    pub fn width(&self) -> usize {
        self.spans().map(|(_, text)| text.width()).sum()
    }

    pub fn left(self, width: usize) -> Self {
        let padding = width.saturating_sub(self.width());
        self + Self::spaces(padding)
    }

    pub fn right(self, width: usize) -> Self {
        Self::spaces(width.saturating_sub(self.width())) + self
    }

    /// At most `width` columns. The middle is cut out, since the end of a path matters most.
    pub fn fit(self, width: usize) -> Self {
        if self.width() <= width {
            return self;
        }
        let Some(room) = width.checked_sub(1) else { return Self::default() };
        let chars: Vec<(Tone, char)> =
            self.spans().flat_map(|(tone, text)| text.chars().map(move |c| (tone, c))).collect();
        let head = fitting(chars.iter(), room * 2 / 5);
        let tail = fitting(chars.iter().rev(), room - room * 2 / 5);
        let cut = [(chars[head].0, '…')];
        let mut line = Self::default();
        for &(tone, c) in chars[..head].iter().chain(&cut).chain(&chars[chars.len() - tail..]) {
            match line.0.last_mut() {
                Some((last, text)) if *last == tone => text.push(c),
                _ => line.0.push((tone, c.into())),
            }
        }
        line
    }

    /// Without the padding at its end.
    pub fn trimmed(mut self) -> Self {
        while let Some((_, text)) = self.0.last_mut() {
            text.truncate(text.trim_end_matches(' ').len());
            if !text.is_empty() {
                break;
            }
            self.0.pop();
        }
        self
    }
}

/// How many of `chars` fit in `room` columns.
fn fitting<'a>(chars: impl Iterator<Item = &'a (Tone, char)>, room: usize) -> usize {
    let mut used = 0;
    // A mark with no width of its own can widen the character before it, so each counts as one.
    let fits = |&&(_, c): &&(Tone, char)| {
        used += c.width().unwrap_or(1).max(1);
        used <= room
    };
    chars.take_while(fits).count()
}

/// Lines laid out for a known width. Only a shell command may be wider.
pub struct Page {
    pub width: usize,
    pub lines: Vec<Line>,
}

impl Page {
    pub fn new(width: usize) -> Self {
        Self { width, lines: Vec::new() }
    }

    pub fn line(&mut self, line: impl Into<Line>) {
        self.lines.push(line.into().trimmed().fit(self.width));
    }

    /// A line to be pasted, which is never wrapped or shortened.
    pub fn command(&mut self, indent: usize, command: Line) {
        self.lines.push(Line::spaces(indent) + command);
    }

    /// Separates what follows from what came before, with no more than one empty line.
    pub fn gap(&mut self) {
        if self.lines.last().is_some_and(|line| line.width() > 0) {
            self.lines.push(Line::default());
        }
    }

    /// Writes `lead`, then `phrases` with `separator` between them. Lines break only between
    /// phrases, and go on under the first one.
    pub fn flow<P: Into<Line>>(
        &mut self,
        lead: impl Into<Line>,
        separator: &str,
        phrases: impl IntoIterator<Item = P>,
    ) {
        let mut line = lead.into();
        let indent = line.width();
        let mark = separator.trim_end().width();
        let mut phrases = phrases.into_iter().map(Into::<Line>::into).peekable();
        while let Some(phrase) = phrases.next() {
            let more = phrases.peek().is_some();
            let room = self.width.saturating_sub(if more { mark } else { 0 });
            let phrase = phrase.fit(room.saturating_sub(indent));
            if line.width() + phrase.width() > room {
                self.line(std::mem::replace(&mut line, Line::spaces(indent)));
            }
            line = line + phrase + if more { separator } else { "" };
        }
        self.line(line);
    }

    /// Flows sentences. A number stays on the line of the word after it, which is its unit, and
    /// a command such as `dmsetup info` on one line.
    pub fn prose(&mut self, lead: impl Into<Line>, tone: Tone, text: &str) {
        let (mut previous, mut in_command) = (' ', false);
        let words = text.split(|c: char| {
            let breaks = c == ' ' && !previous.is_ascii_digit() && !in_command;
            in_command = c != ' ' && (in_command || (previous, c) == (' ', '`'));
            previous = c;
            breaks
        });
        self.flow(lead, " ", words.map(|word| tone.of(word)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_within_a_sentence_is_not_wrapped() {
        let mut page = Page::new(20);
        page.prose("", Tone::Plain, "And then `dmsetup resume` ends it.");
        assert_eq!(Vec::from_iter(page.lines.iter().map(Line::width)), [8, 16, 8]);
    }
}
