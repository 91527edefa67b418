//! The style sheets that all pages share, and the frame of the static pages of `sweep` and `diff`.

use std::io::{self, Write};

use crate::model::{Cause, Kind, units};

/// A module that exports `setUpTheme`.
pub const THEME: &str = include_str!("look/theme.js");
const STATIC: &str = include_str!("look/static.css");

pub fn look() -> String {
    let causes = String::from_iter(Cause::ALL.iter().map(|cause| {
        let [light, dark] = cause.row().colours;
        format!("--{cause}: light-dark({light}, {dark}); ")
    }));
    let sheets = concat!(include_str!("look/colours.css"), include_str!("look/base.css"));
    format!("{sheets}:root {{ {causes}}}\n")
}

pub fn escape(text: &str) -> String {
    units::printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn paragraph(class: &str, text: &str) -> String {
    format!(r#"<p class="{class}">{}</p>"#, escape(text))
}

/// `ink` is the name of a colour in `look/colours.css`.
pub fn swatch(ink: &str) -> String {
    format!(r#"<i class="swatch" style="background:var(--{ink})"></i>"#)
}

/// A line of the list at the top, with `body` as HTML. The first is the answer.
pub fn finding(mark: &str, ink: &str, body: &str, is_first: bool) -> String {
    let class = if is_first { "finding verdict" } else { "finding" };
    format!(
        r#"<li class="{class}" style="--ink:var(--{ink})"><span class="mark">{mark}</span><div>{body}</div></li>"#
    )
}

pub fn warning(text: &str) -> String {
    format!(r#"<li class="warning">{}</li>"#, escape(text))
}

/// Every part is HTML already.
pub struct Page<'a> {
    pub command: &'a str,
    pub title: &'a str,
    pub about: &'a str,
    pub findings: &'a str,
    pub body: &'a str,
}

pub fn write(out: &mut dyn Write, page: &Page) -> io::Result<()> {
    let Page { command, title, about, findings, body } = page;
    let (look, version) = (look(), env!("CARGO_PKG_VERSION"));
    writeln!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>iowatch {command}: {title}</title>
<style>{look}{STATIC}</style>
<header><h1>iowatch {command}</h1><p id="about">{about}</p><button id="theme">Light / dark</button></header>
<ul id="findings">{findings}</ul>
<main>{body}</main>
<footer>iowatch {version}</footer>
<script type="module">{THEME}setUpTheme();</script>
</html>"#
    )
}
