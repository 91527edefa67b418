//! Divides a request among the owners of its bytes.

use std::cmp::Reverse;

use super::Measure;
use crate::model::{Origin, Share, ShareRow, ThreadId};

/// A share, with the result of applying the filters on threads to it.
pub struct FilteredShare {
    pub share: Share,
    pub selected: bool,
    pub payer: Option<ThreadId>,
}

impl Measure {
    /// The shares that cover the first `bytes` of a request; there is at least one. The largest
    /// selected share comes first.
    pub(super) fn filtered_shares(&self, shares: &[Share], mut bytes: u32) -> Vec<FilteredShare> {
        let unowned = Share {
            bytes: u32::MAX,
            origin: Origin::Other,
            owner: None,
            flusher: None,
            file: None,
        };
        let mut filtered_shares = Vec::new();
        for &share in shares.iter().chain([&unowned]) {
            let share = Share { bytes: share.bytes.min(bytes), ..share };
            bytes -= share.bytes;
            let payer = self.threads.payer(share.owner, share.flusher);
            filtered_shares.push(FilteredShare {
                share,
                payer,
                selected: payer.is_some() || !self.run.filter.selects_threads(),
            });
            if bytes == 0 {
                break;
            }
        }
        filtered_shares.sort_by_key(|filtered| Reverse((filtered.selected, filtered.share.bytes)));
        filtered_shares
    }

    pub(super) fn share_row(&self, share: &Share) -> ShareRow {
        ShareRow {
            owner: self.threads.who(share.owner).unwrap_or_default(),
            origin: share.origin,
            file: self.files.path(share.file),
            bytes: share.bytes.into(),
        }
    }
}
