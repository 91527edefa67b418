//! A copy of the kernel's type information, changed as a later kernel might change it.
//!
//! Only iowatch's loader sees the copy. The kernel keeps its own, and so its verifier refuses a
//! load from a place that the copy has wrong.

use std::process::Command;

use super::{IOWATCH, Scratch, command};

const PATH: &str = "/sys/kernel/btf/vmlinux";
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;

pub struct Btf {
    bytes: Vec<u8>,
    strings: usize,
    /// Where each type begins, from id 1 on.
    types: Vec<usize>,
    folder: Scratch,
}

impl Btf {
    pub fn read() -> Self {
        let (bytes, folder) = (std::fs::read(PATH).unwrap(), Scratch::new());
        let mut btf = Self { bytes, strings: 0, types: Vec::new(), folder };
        let [header, types, length, strings] = [4, 8, 12, 16].map(|at| btf.word(at) as usize);
        btf.strings = header + strings;
        let mut at = header + types;
        while at < header + types + length {
            btf.types.push(at);
            at += 12
                + match btf.kind(at) {
                    1 | 14 | 17 => 4,
                    3 => 12,
                    STRUCT | UNION | 15 | 19 => 12 * btf.length(at),
                    ENUM | 13 => 8 * btf.length(at),
                    _ => 0,
                };
        }
        btf
    }

    fn word(&self, at: usize) -> u32 {
        u32::from_ne_bytes(self.bytes[at..at + 4].try_into().unwrap())
    }

    fn set(&mut self, at: usize, word: u32) {
        self.bytes[at..at + 4].copy_from_slice(&word.to_ne_bytes());
    }

    fn kind(&self, at: usize) -> u32 {
        self.word(at + 4) >> 24 & 0x1f
    }

    fn length(&self, at: usize) -> usize {
        self.word(at + 4) as usize & 0xffff
    }

    fn name(&self, at: usize) -> &str {
        let rest = &self.bytes[self.strings + self.word(at) as usize..];
        std::ffi::CStr::from_bytes_until_nul(rest).unwrap().to_str().unwrap()
    }

    /// The places of a struct's named fields, with those of its anonymous parts, and their owners.
    fn fields(&self, at: usize) -> Vec<(usize, usize)> {
        let count = if [STRUCT, UNION].contains(&self.kind(at)) { self.length(at) } else { 0 };
        let members = (0..count).map(|index| at + 12 + 12 * index);
        let inner = |member| self.fields(self.types[self.word(member + 4) as usize - 1]);
        members.flat_map(|it| if self.word(it) == 0 { inner(it) } else { vec![(it, at)] }).collect()
    }

    /// `path` is `struct.field`, or the name of a type or a function.
    fn find(&self, path: &str) -> Vec<(usize, usize)> {
        let (name, field) = path.split_once('.').unwrap_or((path, ""));
        let named = self.types.iter().copied().filter(|&at| self.name(at) == name);
        let places =
            named.flat_map(|at| if field.is_empty() { vec![(at, at)] } else { self.fields(at) });
        places.filter(|&(at, _)| field.is_empty() || self.name(at) == field).collect()
    }

    pub fn has(&self, path: &str) -> bool {
        !self.find(path).is_empty()
    }

    /// Takes the first letter off each of these, of which the kernel must have one.
    #[track_caller]
    pub fn rename(mut self, paths: &str) -> Self {
        let places = Vec::from_iter(paths.split(' ').flat_map(|path| self.find(path)));
        assert!(!places.is_empty(), "the kernel has none of {paths}");
        places.into_iter().for_each(|(at, _)| self.set(at, self.word(at) + 1));
        self
    }

    /// The same for a constant of an enum.
    pub fn rename_constant(mut self, name: &str) -> Self {
        let enums = self.types.iter().filter(|&&at| self.kind(at) == ENUM);
        let mut all = enums.flat_map(|&at| (0..self.length(at)).map(move |it| at + 12 + 8 * it));
        let at = all.find(|&at| self.name(at) == name).expect(name);
        self.set(at, self.word(at) + 1);
        self
    }

    pub fn rename_all_fields_but(mut self, kept: &str) -> Self {
        let kept = Vec::from_iter(kept.split_whitespace().flat_map(|path| self.find(path)));
        let all = std::collections::BTreeSet::from_iter(
            self.types.iter().flat_map(|&at| self.fields(at)),
        );
        for (at, _) in all.into_iter().filter(|field| !kept.contains(field)) {
            if self.name(at).len() > 1 {
                self.set(at, self.word(at) + 1);
            }
        }
        self
    }

    /// Puts a field past the end of its struct.
    pub fn misplace(mut self, path: &str) -> Self {
        self.find(path).into_iter().for_each(|(at, _)| self.set(at + 8, 32_000 * 8));
        self
    }

    /// Gives a field another type, such as `u8`.
    pub fn retype(mut self, path: &str, to: &str) -> Self {
        let id = self.types.iter().position(|&at| self.name(at) == to).unwrap() as u32 + 1;
        self.find(path).into_iter().for_each(|(at, _)| self.set(at + 4, id));
        self
    }

    /// Makes a field a bit-field of its lowest bits.
    pub fn narrow(mut self, path: &str, bits: u32) -> Self {
        for (at, owner) in self.find(path) {
            self.set(owner + 4, self.word(owner + 4) | 1 << 31);
            self.set(at + 8, self.word(at + 8) | bits << 24);
        }
        self
    }

    /// iowatch, seeing this copy. `self` must outlive its start.
    pub fn iowatch(&self, arguments: &str) -> Command {
        self.iowatch_in("", arguments)
    }

    /// The same with further options for `unshare`.
    pub fn iowatch_in(&self, namespaces: &str, arguments: &str) -> Command {
        let copy = self.folder.file("vmlinux");
        if !std::fs::exists(&copy).unwrap() {
            std::fs::write(&copy, &self.bytes).unwrap();
        }
        let mut command = command(&format!("unshare --mount {namespaces} sh -c"));
        command.arg(format!(r#"mount --bind {copy} {PATH} && exec "$0" "$@""#));
        command.arg(IOWATCH).args(arguments.split_whitespace());
        command
    }
}
