//! Names the code at an address in one binary: its function, those inlined there, and their lines.

use std::path::PathBuf;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};

use crate::model::Frame;

pub struct DebugInfo {
    symbolizer: Symbolizer,
    path: PathBuf,
    /// Cleared once the debug information has proved unreadable; the symbol table may still serve.
    debug_info: bool,
}

impl DebugInfo {
    pub fn new(path: PathBuf) -> Self {
        let symbolizer = Symbolizer::builder().enable_auto_reload(false).build();
        Self { symbolizer, path, debug_info: true }
    }

    /// Innermost first, and without their module. Empty where no symbol covers the address.
    pub fn frames(&mut self, address: u64) -> Vec<Frame> {
        let source = Source::Elf(Elf { debug_syms: self.debug_info, ..Elf::new(&self.path) });
        match self.symbolizer.symbolize_single(&source, Input::VirtOffset(address)) {
            Ok(found) => found.as_sym().map_or_else(Vec::new, |symbol| {
                let inlined = symbol.inlined.iter().rev();
                let inlined = inlined.map(|inner| frame(&inner.name, inner.code_info.as_ref()));
                inlined.chain([frame(&symbol.name, symbol.code_info.as_deref())]).collect()
            }),
            Err(_) if self.debug_info => {
                self.debug_info = false;
                self.frames(address)
            }
            Err(_) => Vec::new(),
        }
    }
}

fn frame(function: &str, source: Option<&CodeInfo<'_>>) -> Frame {
    Frame {
        function: (!function.is_empty()).then(|| function.into()),
        file: source.map(|source| source.to_path().to_string_lossy().into()),
        line: source.and_then(|source| source.line),
        ..Frame::default()
    }
}
