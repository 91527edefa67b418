//! Names the frames of kernel stacks.

use rustc_hash::FxHashMap;

use super::kernel_functions::is_tracing_frame;
use super::programs::Programs;
use crate::model::Frame;

/// Bounded by the places in the kernel from which a thread can sleep.
#[derive(Default)]
pub struct KernelFrames(FxHashMap<u64, Frame>);

impl KernelFrames {
    /// Names a stack's frames, and leaves out those of the tracing itself.
    pub fn name(&mut self, addresses: &[u64], programs: &Programs) -> Vec<Frame> {
        let addresses = addresses.iter().take_while(|&&address| address != 0);
        let frames = addresses.map(|&address| {
            self.0.entry(address).or_insert_with(|| kernel_frame(programs, address)).clone()
        });
        frames.skip_while(|frame| frame.function.as_deref().is_none_or(is_tracing_frame)).collect()
    }
}

fn kernel_frame(programs: &Programs, return_address: u64) -> Frame {
    // An address with no name comes back as itself, which must not be shown.
    let symbol = programs.symbol(return_address - 1).filter(|symbol| !symbol.starts_with("0x"));
    let mut words = symbol.iter().flat_map(|symbol| symbol.split(' '));
    let function = words.next().map(Into::into);
    Frame {
        function,
        module: words.next().map(|module| module.trim_matches(['[', ']']).into()),
        ..Frame::default()
    }
}
