//! Memory that BPF programs write while the collector reads it. All access is atomic.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use plain::Plain;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub struct Mapped {
    start: NonNull<c_void>,
    bytes: usize,
}

impl Mapped {
    /// Maps the values of an array map.
    pub fn of_map(map: BorrowedFd, bytes: usize) -> rustix::io::Result<Self> {
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: the kernel picks the address, so no existing memory is touched.
        let start = unsafe {
            mmap(ptr::null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, flags, map, 0)
        }?;
        Ok(Self { start: NonNull::new(start).ok_or(rustix::io::Errno::NOMEM)?, bytes })
    }

    /// Zeroed memory that stands in for a map.
    #[cfg(any(test, feature = "bench"))]
    pub fn anonymous(bytes: usize) -> Self {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is touched.
        let start = unsafe {
            rustix::mm::mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::PRIVATE)
        };
        Self { start: start.ok().and_then(NonNull::new).expect("there is memory"), bytes }
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, this long and alive until drop; any bytes are valid
        // atomics; and atomics allow the kernel's writes behind a shared reference.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.bytes / WORD) }
    }
}

/// A copy of a struct that lies in these words.
pub fn copy<T: Plain + Default>(words: &[AtomicU64]) -> T {
    let mut value = T::default();
    // SAFETY: a plain struct is valid whatever its bytes, and bpf/shared.h allows no padding.
    let bytes = unsafe { plain::as_mut_bytes(&mut value) };
    for (bytes, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.load(Relaxed).to_ne_bytes();
    }
    value
}

pub const WORD: usize = size_of::<u64>();

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made above, and `words` lends it for no longer than `self`.
        let _ = unsafe { munmap(self.start.as_ptr(), self.bytes) };
    }
}
