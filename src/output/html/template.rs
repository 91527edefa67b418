//! Puts the page together from its sources and the data.

use std::io::{self, Write};

use serde::Serialize;

use crate::output::page;

const HTML: &str = include_str!("page/page.html");
const STYLE: &str = concat!(include_str!("page/layout.css"), include_str!("page/parts.css"));

/// A page opened from a file cannot import modules, so they are joined into one, each after those
/// that it imports. Their top-level names must therefore differ.
const MODULES: &[&str] = &[
    include_str!("page/units.js"),
    include_str!("page/dom.js"),
    include_str!("page/data.js"),
    include_str!("page/names.js"),
    include_str!("page/times.js"),
    include_str!("page/find.js"),
    include_str!("page/filters.js"),
    include_str!("page/requests.js"),
    include_str!("page/thread_time.js"),
    include_str!("page/markers.js"),
    include_str!("page/view.js"),
    include_str!("page/focus.js"),
    include_str!("page/canvas.js"),
    include_str!("page/chart.js"),
    include_str!("page/heat_map.js"),
    include_str!("page/device_lanes.js"),
    include_str!("page/thread_lanes.js"),
    include_str!("page/lanes.js"),
    include_str!("page/pointer.js"),
    include_str!("page/timeline.js"),
    include_str!("page/histogram.js"),
    include_str!("page/chain.js"),
    include_str!("page/details.js"),
    include_str!("page/flame.js"),
    include_str!("page/table_builder.js"),
    include_str!("page/replies.js"),
    include_str!("page/table_contents.js"),
    include_str!("page/tables.js"),
    include_str!("page/findings.js"),
    include_str!("page/summary.js"),
    include_str!("page/controls.js"),
    include_str!("page/main.js"),
];

pub fn write(out: &mut dyn Write, data: &impl Serialize) -> io::Result<()> {
    let modules = [page::THEME].into_iter().chain(MODULES.iter().copied());
    let (script, style) = (String::from_iter(modules.map(without_imports)), page::look() + STYLE);
    let parts = [
        ("<!-- style -->", "<style>", &style, "</style>"),
        (
            "<!-- data -->",
            r#"<script id="data" type="application/json">"#,
            &json(data),
            "</script>",
        ),
        ("<!-- script -->", r#"<script type="module">"#, &script, "</script>"),
    ];
    let mut rest = HTML;
    for (place, open, content, close) in parts {
        let (before, after) = rest.split_once(place).expect("page.html has each place, in order");
        [before, open, content, close]
            .iter()
            .try_for_each(|text| out.write_all(text.as_bytes()))?;
        rest = after;
    }
    out.write_all(rest.as_bytes())
}

/// The bytes that `value` takes in the page.
pub fn size(value: &impl Serialize) -> usize {
    json(value).len()
}

/// Without a `<`, no name can end the script element or open a comment in it.
fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every key is a string").replace('<', "\\u003c")
}

fn without_imports(module: &str) -> &str {
    const END: &str = ".js\";\n";
    module.rfind(END).map_or(module, |last| &module[last + END.len()..])
}
