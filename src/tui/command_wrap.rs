//! Breaks a shell command into lines that a shell reads as the same command.

use unicode_width::UnicodeWidthStr;

const CONTINUES: &str = " \\";

/// Lines of at most `width` columns, broken between words. `None` if a word is too wide.
pub fn wrap_command(command: &str, width: usize) -> Option<Vec<String>> {
    let (words, mut lines) = (words(command), Vec::<String>::new());
    for (index, word) in words.iter().enumerate() {
        let room = width.saturating_sub(if index + 1 < words.len() { CONTINUES.len() } else { 0 });
        match lines.last_mut() {
            Some(line) if line.width() + 1 + word.width() <= room => *line += &format!(" {word}"),
            _ if word.width() > room => return None,
            line => {
                line.into_iter().for_each(|line| *line += CONTINUES);
                lines.push(word.to_string());
            }
        }
    }
    Some(lines)
}

/// Splits at the spaces that are not quoted, escaped or in a comment.
fn words(command: &str) -> Vec<&str> {
    // The quote that is open: `$` stands for `$'`, and `#` for a comment, which nothing closes.
    let (mut open, mut escaped, mut previous) = (None, false, ' ');
    let breaks = |c: char| {
        let before = std::mem::replace(&mut previous, c);
        if std::mem::take(&mut escaped) {
            previous = '\\';
            return false;
        }
        match (open, c) {
            (None, ' ') => return true,
            (None | Some('"' | '$'), '\\') => escaped = true,
            (None, '\'') if before == '$' => open = Some('$'),
            (None, '#') if before == ' ' => open = Some(c),
            (None, '\'' | '"') => open = Some(c),
            (Some('\'' | '$'), '\'') | (Some('"'), '"') => open = None,
            _ => {}
        }
        false
    };
    command.split(breaks).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_the_lines_as_it_reads_the_command() {
        let command = r#"printf '<%s>' '8:16 wbps=20' 'it'\''s a' $'b\' c' "d\" e" f\ g # h i"#;
        let run = |script: &str| {
            std::process::Command::new("bash").args(["-c", script]).output().unwrap().stdout
        };
        assert_eq!(run(command), br#"<8:16 wbps=20><it's a><b' c><d" e><f g>"#);
        for width in 16..=command.len() {
            let lines = wrap_command(command, width).unwrap();
            assert!(lines.iter().all(|line| line.len() <= width), "{lines:?}");
            assert_eq!(run(&lines.join("\n")), run(command), "{lines:?}");
        }
        assert_eq!(wrap_command(command, 15), None);
    }
}
