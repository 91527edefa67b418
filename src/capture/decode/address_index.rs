//! Finds an open request's slot by its kernel address.
//!
//! Every record of a request comes here. With a plain hash map in its place, the collector takes
//! about a sixth more time on a fast device.

use rustc_hash::FxHashMap;

use crate::model::Slot;

/// There are `1 << CELL_BITS` cells, which is several for each open request on a large machine.
const CELL_BITS: u32 = 13;
const EMPTY: (u64, Slot) = (0, Slot(0));

/// The address 0 is never listed.
pub struct AddressIndex {
    /// Each address hashes to one cell, and goes into `crowded` if that cell is taken.
    cells: Box<[(u64, Slot); 1 << CELL_BITS]>,
    crowded: FxHashMap<u64, Slot>,
}

impl Default for AddressIndex {
    fn default() -> Self {
        Self { cells: Box::new([EMPTY; _]), crowded: FxHashMap::default() }
    }
}

#[inline]
fn cell(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - CELL_BITS)) as usize
}

impl AddressIndex {
    /// The address must not be listed already.
    #[inline]
    pub fn insert(&mut self, address: u64, slot: Slot) {
        match &mut self.cells[cell(address)] {
            cell @ (0, _) => *cell = (address, slot),
            _ => drop(self.crowded.insert(address, slot)),
        }
    }

    #[inline]
    pub fn remove(&mut self, address: u64) {
        match &mut self.cells[cell(address)] {
            cell if cell.0 == address => *cell = EMPTY,
            _ => drop(self.crowded.remove(&address)),
        }
    }

    #[inline]
    pub fn get(&self, address: u64) -> Option<Slot> {
        match self.cells[cell(address)] {
            (listed, slot) if listed == address && address != 0 => Some(slot),
            _ => self.crowded.get(&address).copied(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded(64))]

        #[test]
        fn addresses_that_share_a_cell_behave_as_in_a_map(steps in prop::collection::vec(0..4usize, 0..40)) {
            let sharing = Vec::from_iter((1..).filter(|&address| cell(address) == cell(0)).take(4));
            let (mut addresses, mut map) = (AddressIndex::default(), FxHashMap::default());
            for (index, slot) in steps.into_iter().zip((0..).map(Slot)) {
                if map.remove(&sharing[index]).is_some() {
                    addresses.remove(sharing[index]);
                } else {
                    map.insert(sharing[index], slot);
                    addresses.insert(sharing[index], slot);
                }
                addresses.remove(0);
                for address in sharing.iter().chain(&[0]) {
                    prop_assert_eq!(addresses.get(*address), map.get(address).copied());
                }
            }
        }
    }
}
