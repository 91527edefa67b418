//! Reads the BTF of the kernel and its modules, where libbpf-rs does not.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::ptr::{NonNull, null_mut};

use indexmap::IndexSet;
use libbpf_rs::libbpf_sys::{self as sys, btf_enum, btf_member, btf_type};
use rustc_hash::FxHashSet;

/// The kernel's BTF, or a module's on top of that, which libbpf-rs cannot open.
pub struct Types<'base> {
    btf: NonNull<sys::btf>,
    _base: Option<&'base Types<'base>>,
}

impl<'base> Types<'base> {
    pub fn read(name: &str, base: Option<&'base Self>) -> Option<Self> {
        let path = Some(format!("/sys/kernel/btf/{name}")).filter(|it| Path::new(it).exists())?;
        let (path, below) =
            (CString::new(path).ok()?, base.map_or(null_mut(), |it| it.btf.as_ptr()));
        // SAFETY: the path ends in NUL, and `below` is null or outlives what this returns.
        let btf = NonNull::new(unsafe { sys::btf__parse_split(path.as_ptr(), below) })?;
        Some(Self { btf, _base: base })
    }

    /// The name of a type, and the items that follow its header, if it is of one of these kinds.
    ///
    /// # Safety
    /// `T` must be the item of those kinds.
    unsafe fn items<T>(&self, id: u32, kinds: &[u32]) -> Option<(&CStr, &[T])> {
        // SAFETY: it returns null or a header, which libbpf has checked to be followed by as many
        // items as it says.
        unsafe {
            let header: *const btf_type = sys::btf__type_by_id(self.btf.as_ptr(), id);
            let &btf_type { name_off, info, .. } = header.as_ref()?;
            let items = || std::slice::from_raw_parts(header.add(1).cast(), info as usize & 0xffff);
            kinds.contains(&(info >> 24 & 0x1f)).then(|| (self.name(name_off), items()))
        }
    }

    /// The ids of all types, with a module's own first.
    fn ids(&self) -> impl Iterator<Item = u32> {
        // SAFETY: `self.btf` is live.
        (1..unsafe { sys::btf__type_cnt(self.btf.as_ptr()) }).rev()
    }

    fn members(&self, id: u32) -> Option<(&CStr, &[btf_member])> {
        // SAFETY: the items of structs and unions are members.
        unsafe { self.items(id, &[sys::BTF_KIND_STRUCT, sys::BTF_KIND_UNION]) }
    }

    fn name(&self, offset: u32) -> &CStr {
        // SAFETY: it returns null, or a string that ends in NUL and lives as long as `self.btf`.
        unsafe {
            let name = sys::btf__name_by_offset(self.btf.as_ptr(), offset);
            if name.is_null() { c"" } else { CStr::from_ptr(name) }
        }
    }

    /// The offset of a struct's member, in bytes.
    pub fn offset(&self, of: &CStr, member: &CStr) -> Option<u32> {
        let id = self.ids().find(|&id| self.members(id).is_some_and(|(name, _)| name == of))?;
        self.offset_in(id, member)
    }

    /// It looks into unnamed members too.
    fn offset_in(&self, id: u32, member: &CStr) -> Option<u32> {
        self.members(id)?.1.iter().find_map(|field| match self.name(field.name_off) {
            name if name == member => Some(field.offset / 8),
            name if name.is_empty() => {
                Some(field.offset / 8 + self.offset_in(field.type_, member)?)
            }
            _ => None,
        })
    }

    pub fn constant(&self, name: &CStr) -> Option<u32> {
        // SAFETY: an enum's items are its values.
        let values = |id| unsafe { self.items::<btf_enum>(id, &[sys::BTF_KIND_ENUM]) };
        let mut values = self.ids().filter_map(values).flat_map(|(_, values)| values);
        values.find(|it| self.name(it.name_off) == name)?.val.try_into().ok()
    }
}

/// The indexes, in a type's words, of the ids of the types that it contains by value. The words are
/// a header of three, and then the items.
fn contents(words: &[u32]) -> Vec<usize> {
    match words[1] >> 24 & 0x1f {
        sys::BTF_KIND_STRUCT | sys::BTF_KIND_UNION => (4..words.len()).step_by(3).collect(),
        sys::BTF_KIND_ARRAY => vec![3, 4],
        sys::BTF_KIND_TYPEDEF..=sys::BTF_KIND_RESTRICT | sys::BTF_KIND_TYPE_TAG => vec![2],
        _ => Vec::new(),
    }
}

/// A type's header, and the items of a struct, a union or an array.
///
/// # Safety
/// `btf` must be live and have this type, and nothing else may use it while the result lives.
unsafe fn words<'a>(btf: NonNull<sys::btf>, id: u32) -> &'a mut [u32] {
    // SAFETY: libbpf keeps types on the heap, each followed by the items that its header implies.
    unsafe {
        let header: *const btf_type = sys::btf__type_by_id(btf.as_ptr(), id);
        let items = match (*header).info >> 24 & 0x1f {
            sys::BTF_KIND_STRUCT | sys::BTF_KIND_UNION => (*header).info as usize & 0xffff,
            sys::BTF_KIND_ARRAY => 1,
            _ => 0,
        };
        std::slice::from_raw_parts_mut(header.cast_mut().cast(), 3 + 3 * items)
    }
}

impl Types<'_> {
    /// A BTF of only the types with these names, and the types that they contain by value. libbpf
    /// searches the whole BTF for each type that the programs use, which for a whole kernel is half
    /// of the time to start.
    pub fn excerpt(&self, names: &FxHashSet<&[u8]>) -> Option<Vec<u8>> {
        // SAFETY: it has no arguments, and the result is freed when `excerpt` is dropped.
        let excerpt = Types { btf: NonNull::new(unsafe { sys::btf__new_empty() })?, _base: None };
        let roots = [sys::BTF_KIND_STRUCT, sys::BTF_KIND_ENUM, sys::BTF_KIND_TYPEDEF];
        // SAFETY: the items are of no size, so none is read.
        let name = |id| unsafe { self.items::<()>(id, &roots) }.map(|(name, _)| name.to_bytes());
        // A type's index here is its new id. The first is void.
        let mut ids = IndexSet::from([0]);
        ids.extend(self.ids().filter(|&id| name(id).is_some_and(|name| names.contains(name))));
        let mut next = 1;
        while let Some(&id) = ids.get_index(next) {
            // SAFETY: both are live, and the type is not null. The copy's words are let go
            // before the next type is added.
            let words = unsafe {
                let original = sys::btf__type_by_id(self.btf.as_ptr(), id).as_ref()?;
                let copy = sys::btf__add_type(excerpt.btf.as_ptr(), self.btf.as_ptr(), original);
                words(excerpt.btf, copy.try_into().ok()?)
            };
            if words[1] >> 24 & 0x1f == sys::BTF_KIND_PTR {
                words[2] = 0;
            }
            for index in contents(words) {
                words[index] = ids.insert_full(words[index]).0 as u32;
            }
            next += 1;
        }
        let mut length = 0;
        // SAFETY: it returns null, or `length` bytes that live as long as `excerpt`.
        unsafe {
            let bytes = sys::btf__raw_data(excerpt.btf.as_ptr(), &mut length).cast::<u8>();
            (!bytes.is_null()).then(|| std::slice::from_raw_parts(bytes, length as usize).to_vec())
        }
    }
}

impl Drop for Types<'_> {
    fn drop(&mut self) {
        // SAFETY: libbpf allocated it, and nothing borrows it any more.
        unsafe { sys::btf__free(self.btf.as_ptr()) }
    }
}
