//! Turns the records of replies into events, and names the addresses of sockets.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use rustc_hash::FxHashMap;

use super::cause_details::{NoteCache, NoteKey};
use super::emitter::Emitter;
use super::host::Host;
use super::names::Names;
use crate::capture::wire::{self, address_record, connection, limit, reply_flag, reply_record};
use crate::model::{Event, Loss, Name, NoteId, Reply, ReplySums};

/// Of similar unanswered requests, this many are listed one by one, and the rest are counted.
const LISTED: usize = 32;

#[derive(Clone)]
pub struct SocketAddress {
    pub name: Name,
    /// The peer must be on this machine.
    pub is_local: bool,
}

/// Indexed as the programs index their table: by key modulo `KNOWN_ADDRESSES`. Each entry also
/// keeps the last few addresses that it held, since a sleep is reported long after its address.
#[derive(Default)]
pub struct SocketAddresses(FxHashMap<u32, Vec<(u32, Option<SocketAddress>)>>);

impl SocketAddresses {
    const PER_ENTRY: usize = 4;

    pub fn announce(&mut self, record: &address_record) {
        let entry = self.0.entry(record.key % limit::KNOWN_ADDRESSES.0).or_default();
        entry.retain(|(known, _)| *known != record.key);
        entry.truncate(Self::PER_ENTRY - 1);
        entry.insert(0, (record.key, format_address(record)));
    }

    pub fn get(&self, key: u32) -> Option<&SocketAddress> {
        let entry = self.0.get(&(key % limit::KNOWN_ADDRESSES.0))?;
        entry.iter().find(|(known, _)| *known == key)?.1.as_ref()
    }
}

/// `None` for a Unix socket that has no name. An abstract name begins with `@`, as `ss` shows it.
fn format_address(
    address_record { family, number, bytes, .. }: &address_record,
) -> Option<SocketAddress> {
    let ip = match i32::from(*family) {
        libc::AF_INET => Ipv4Addr::from(*bytes.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*bytes.first_chunk::<16>()?).to_canonical(),
        _ => {
            let name = match bytes.get(..usize::from(*number))? {
                [] => return None,
                name @ [0, ..] => {
                    String::from_utf8_lossy(name).trim_end_matches('\0').replace('\0', "@").into()
                }
                path => wire::name(path),
            };
            return Some(SocketAddress { name, is_local: true });
        }
    };
    Some(SocketAddress {
        name: SocketAddr::new(ip, *number).to_string().into(),
        is_local: ip.is_loopback(),
    })
}

/// Borrows the parts of the decoder that replies need.
pub struct ReplyDecoder<'a> {
    pub names: &'a mut Names,
    pub notes: &'a mut NoteCache,
    pub host: &'a mut dyn Host,
}

impl ReplyDecoder<'_> {
    fn note(&mut self, key: u32, out: &mut Emitter) -> Option<NoteId> {
        let address = self.names.addresses.get(key).map(|address| address.name.clone());
        self.notes.find(NoteKey { address, ..NoteKey::default() }, None, self.names, self.host, out)
    }

    pub fn reply(&mut self, record: &reply_record, out: &mut Emitter) {
        let Some(thread) = self.names.threads.recent(record.tid) else {
            return out.lost[Loss::Replies] += 1;
        };
        if record.has(reply_flag::REPLY_ONE_WAY) {
            return out.emit(Event::OneWay(thread));
        }
        let reply = Reply {
            thread: Some(thread),
            reader: self.names.threads.recent(record.reader),
            address: self.note(record.address, out),
            connection: record.connection,
            latency: record.latency + (out.now - out.offset(record.time)),
            unread: record.unread.min(record.latency),
            is_watched: record.has(reply_flag::REPLY_WATCHED),
            is_relayed: record.has(reply_flag::REPLY_RELAYED),
        };
        out.emit(Event::Reply(reply));
    }

    pub fn sums(&mut self, tgid: u32, sums: ReplySums, out: &mut Emitter) {
        match self.names.threads.recent(tgid) {
            Some(thread) => out.emit(Event::ReplySums(ReplySums { thread, ..sums }.into())),
            None => {
                out.lost[Loss::Replies] +=
                    sums.latencies.iter().map(|(_, count)| count).sum::<u64>()
            }
        }
    }

    /// Emits the unanswered requests. Each comes with its socket's process, if that was looked for.
    pub fn unanswered(&mut self, mut open: Vec<(connection, u32)>, out: &mut Emitter) {
        open.sort_by_key(|(connection, _)| connection.since());
        let (mut listed, mut alike) = (Vec::<(Reply, u32)>::new(), FxHashMap::default());
        for (connection, owner) in open {
            let threads = &self.names.threads;
            let known = threads.get(connection.reader).or(threads.get(owner));
            let (is_read, is_watched) = (connection.is_read(), connection.is_watched != 0);
            let kind = (known.map(|known| known.program), connection.address, is_read, is_watched);
            let (count, last) = alike.entry(kind).or_insert((0, 0));
            if *count == LISTED {
                listed[*last].1 += 1;
                continue;
            }
            (*count, *last) = (*count + 1, listed.len());
            let thread = known.map(|known| known.id).or(threads.recent(connection.reader));
            let latency = (out.start + out.now).saturating_sub(connection.since());
            let read_after = connection.request_read.saturating_sub(connection.since());
            let reply = Reply {
                thread,
                reader: thread.filter(|_| is_read),
                address: self.note(connection.address, out),
                connection: connection.key,
                latency,
                unread: if is_read { read_after.min(latency) } else { latency },
                is_watched,
                is_relayed: false,
            };
            listed.push((reply, 1));
        }
        out.emit(Event::Unanswered(listed.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_that_share_an_entry_are_both_known() {
        let (mut addresses, family) = (SocketAddresses::default(), libc::AF_INET as u16);
        let key = |port: u16| u32::from(port) * limit::KNOWN_ADDRESSES.0 + 7;
        for number in [1, 2, 2, 2, 2, 2] {
            let record = address_record { key: key(number), family, number, ..Default::default() };
            addresses.announce(&record);
        }
        let name = |port| addresses.get(key(port)).map(|address| &*address.name);
        assert_eq!([1, 2, 3].map(name), [Some("0.0.0.0:1"), Some("0.0.0.0:2"), None]);
    }

    #[test]
    fn addresses_are_spelt_as_people_type_them() {
        let mapped = Ipv4Addr::new(10, 0, 0, 7).to_ipv6_mapped().octets();
        let cases: [(i32, u16, &[u8], &str, bool); 6] = [
            (libc::AF_INET, 80, &[127, 0, 0, 2], "127.0.0.2:80", true),
            (libc::AF_INET6, 443, &Ipv6Addr::LOCALHOST.octets(), "[::1]:443", true),
            (libc::AF_INET6, 443, &mapped, "10.0.0.7:443", false),
            (libc::AF_UNIX, 8, b"/run/db\0", "/run/db", true),
            (libc::AF_UNIX, 6, b"\0a\0b\0\0", "@a@b", true),
            (libc::AF_UNIX, 0, b"", "", false),
        ];
        for (family, number, bytes, name, is_local) in cases {
            let mut record = address_record { family: family as u16, number, ..Default::default() };
            record.bytes[..bytes.len()].copy_from_slice(bytes);
            let spelt = format_address(&record).map(|it| (it.name.to_string(), it.is_local));
            assert_eq!(spelt.unwrap_or_default(), (name.into(), is_local));
        }
    }
}
