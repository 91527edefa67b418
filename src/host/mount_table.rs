//! One mount namespace's table, as /proc shows it. Nothing here touches a mounted filesystem.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use procfs::FromBufRead;
use procfs::process::MountInfos;
use rustc_hash::FxHashMap;

use super::devices::{Number, parse_number};

#[derive(Clone)]
pub struct Mount {
    /// Its position in the table. A later mount hides an earlier one at the same point.
    order: usize,
    /// The folder or file of the filesystem that is mounted.
    pub root: PathBuf,
    /// `root` is the top of the filesystem, or of a subvolume.
    pub is_whole: bool,
    pub point: PathBuf,
    pub kind: String,
    /// A device node or, for an overlay, its upper folder.
    pub backing: Option<PathBuf>,
    /// For NFS and SMB, as it was given to `mount`.
    pub server: Option<String>,
}

#[derive(Default)]
pub struct MountTable(pub FxHashMap<Number, Vec<Mount>>);

pub fn path_of(process: impl std::fmt::Display) -> String {
    format!("/proc/{process}/mountinfo")
}

/// The full path of a path within a filesystem, through the mount that shows most of the
/// filesystem.
pub fn path_through(mounts: &[Mount], within: &Path) -> Option<PathBuf> {
    let views = mounts.iter().filter_map(|it| Some((it, within.strip_prefix(&it.root).ok()?)));
    let (mount, rest) = views.min_by_key(|(mount, _)| mount.root.as_os_str().len())?;
    Some(mount.point.iter().chain(rest).collect())
}

impl MountTable {
    /// `None` for a thread that has exited, or is hidden.
    pub fn read(path: &str) -> Option<Self> {
        let (text, mut table) = (fs::read(path).ok()?, Self::default());
        let infos = MountInfos::from_buf_read(String::from_utf8_lossy(&text).as_bytes()).ok()?;
        for (order, info) in infos.into_iter().enumerate() {
            let Some(number) = parse_number(&info.majmin) else { continue };
            let option = |name| info.super_options.get(name).cloned().flatten();
            let server = info.mount_source.as_deref().and_then(|it| server(&info.fs_type, it));
            let server = server.map(String::from);
            let backing = option("upperdir").or(info.mount_source);
            table.0.entry(number).or_default().push(Mount {
                order,
                root: unescape(&info.root),
                is_whole: info.root == "/" || option("subvol").as_ref() == Some(&info.root),
                point: unescape(&info.mount_point.to_string_lossy()),
                kind: info.fs_type,
                server,
                backing: backing.as_deref().filter(|source| source.starts_with('/')).map(unescape),
            });
        }
        Some(table)
    }

    pub fn overlays(&self) -> impl Iterator<Item = &Path> {
        let all = self.0.values().flatten();
        all.filter(|mount| mount.kind == "overlay").map(|mount| &*mount.point)
    }

    /// The mount that holds an absolute path, if that has no links in it.
    pub fn holding(&self, path: &Path) -> Option<(Number, &Mount)> {
        let all =
            self.0.iter().flat_map(|(&number, mounts)| mounts.iter().map(move |it| (number, it)));
        all.filter(|(_, mount)| path.starts_with(&mount.point))
            .max_by_key(|(_, mount)| (mount.point.as_os_str().len(), mount.order))
    }
}

/// The host in `host:/export`, or in `//host/share`.
fn server<'a>(kind: &str, source: &'a str) -> Option<&'a str> {
    match kind {
        "nfs" | "nfs4" => Some(source.split_once(":/")?.0),
        "cifs" | "smb3" => source.strip_prefix("//")?.split('/').next(),
        _ => None,
    }
}

/// The table writes white space and backslashes as three octal digits.
fn unescape(text: &str) -> PathBuf {
    let mut parts = text.split('\\');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let code = part.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.push(code.unwrap_or(b'\\'));
        bytes.extend(&part.as_bytes()[if code.is_some() { 3 } else { 0 }..]);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_is_the_host_in_the_source() {
        let sources = [
            ("nfs4", "filer:/a:/b"),
            ("nfs", "[fd00::1]:/"),
            ("cifs", "//nas/home"),
            ("ext4", "/dev/sda"),
        ];
        let servers = sources.map(|(kind, source)| server(kind, source));
        assert_eq!(servers, [Some("filer"), Some("[fd00::1]"), Some("nas"), None]);
    }

    #[test]
    fn mount_points_with_spaces_are_restored() {
        assert_eq!(unescape(r"/mnt/my\040disk\134x"), Path::new(r"/mnt/my disk\x"));
    }
}
