//! Switches that take one guard out of a pass, so that the simulation can show that it would notice.
//!
//! Only the simulation's tests turn on the `sabotage` feature. Without it every guard is a constant.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    RereadingTheHeads,
    MarkingSiblingBranches,
    MarkingAgeGuardedVersions,
    HidingBeforeRemoving,
    WaitingForBuilds,
    CheckingPinsAgainstTheSlice,
    WriterGraceForObjects,
    WriterGraceForVersions,
    ExpiringDeletes,
    WaitingOutAnUnansweredDelete,
    PuttingBack,
    PuttingBackObjectsFirst,
    MarkingBeforeAPurge,
    SparingOtherBinsClaims,
    PurgingBinsInOrder,
    KeepingWhatNodesName,
    KeepingWhatServersServe,
    DeferringForANewServer,
    KeepingUnansweredBranches,
    RememberingServedVersions,
    MinAgeAfterAMove,
    KeepingServersWhileDnsIsDown,
    PuttingBackServedVersions,
    TrimmingOnlyFromTheStart,
    TrimmingOneEntryAtATime,
}

#[cfg(feature = "sabotage")]
thread_local! {
    static TAKEN_OUT: std::cell::Cell<Option<Guard>> = const { std::cell::Cell::new(None) };
}

/// For this thread, on which all of a simulated run takes place.
#[cfg(feature = "sabotage")]
pub fn take_out(guard: Guard) {
    TAKEN_OUT.set(Some(guard));
}

#[cfg(feature = "sabotage")]
pub(crate) fn is_on(guard: Guard) -> bool {
    TAKEN_OUT.get() != Some(guard)
}

#[cfg(not(feature = "sabotage"))]
pub(crate) const fn is_on(_guard: Guard) -> bool {
    true
}
