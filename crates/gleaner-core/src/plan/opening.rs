//! A plan's first reads: gleaner's own records, and the heads.

use std::sync::Arc;

use gleaner_store::{Revision, Timestamp};

use crate::{
    Collector, GateState, Result, View,
    records::{journal::Journal, memory::Memory},
};

pub(crate) struct Opening {
    /// From before the heads were read, so that no age is overstated.
    pub(super) now: Timestamp,
    pub(super) gate: GateState,
    pub(super) journals: Vec<Journal>,
    pub(super) stored_memory: (Memory, Option<Revision>),
    pub(super) view: Arc<dyn View>,
}

impl Opening {
    /// Pins and journals come before the heads, since a restore makes its versions visible before it
    /// drops their journal.
    pub(crate) async fn read(collector: &Collector) -> Result<Self> {
        let (gate, journals, stored_memory) = tokio::try_join!(
            collector.gate.read(),
            Journal::load_all(&collector.shelf),
            Memory::load(&collector.shelf),
        )?;
        let (now, view) = (collector.now(), collector.view(&gate).await?);
        Ok(Self { now, gate, journals, stored_memory, view })
    }

    /// For a plan that is used only if nobody has had the pass lock since `gate` was read. No restore
    /// can then come between the other reads, so they need no order.
    pub(crate) async fn read_after(collector: &Collector, gate: GateState) -> Result<Self> {
        let (now, home) = (collector.now(), collector.ledger.home());
        let (journals, stored_memory, view, ()) = tokio::try_join!(
            Journal::load_all(&collector.shelf),
            Memory::load(&collector.shelf),
            collector.view(&gate),
            async { Ok(collector.backend().prepare_to_list(&home).await?) },
        )?;
        Ok(Self { now, gate, journals, stored_memory, view })
    }
}
