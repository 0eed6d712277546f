//! Sets of a manifest's lines, at one bit for each. No I/O.

const BLOCK_LINES: usize = u128::BITS as usize;

#[derive(Clone, Default)]
pub(crate) struct Lines(Vec<u128>);

/// Some of 128 consecutive lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub(crate) first_line: usize,
    pub(crate) bits: u128,
}

impl Lines {
    pub(crate) fn set(&mut self, line: usize, is_in: bool) {
        let (block, bit) = (line / BLOCK_LINES, line % BLOCK_LINES);
        self.0.resize(self.0.len().max(block + 1), 0);
        self.0[block] = self.0[block] & !(1 << bit) | u128::from(is_in) << bit;
    }

    pub(crate) fn has(&self, line: usize) -> bool {
        self.0.get(line / BLOCK_LINES).is_some_and(|bits| bits >> (line % BLOCK_LINES) & 1 == 1)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(ours, theirs)| ours & theirs != 0)
    }

    /// Those that are not empty.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = Block> {
        let block = |(at, &bits)| Block { first_line: at * BLOCK_LINES, bits };
        self.0.iter().enumerate().map(block).filter(|block| block.bits != 0)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = usize> {
        self.blocks().flat_map(Block::lines)
    }
}

impl Block {
    pub(crate) fn lines(self) -> impl Iterator<Item = usize> {
        let set = (0..BLOCK_LINES).filter(move |bit| self.bits >> bit & 1 == 1);
        set.map(move |bit| self.first_line + bit)
    }
}
