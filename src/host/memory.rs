//! Whether the machine as a whole is short of memory.

/// The pages that kswapd has taken since boot. It works for no cgroup's limit, and is woken before
/// any thread has to reclaim for the machine itself.
pub fn reclaimed_pages() -> u64 {
    procfs::vmstat().ok().and_then(|all| all.get("pgsteal_kswapd").copied()).unwrap_or(0) as u64
}
