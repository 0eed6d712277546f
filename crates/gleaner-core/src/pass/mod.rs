//! A pass over one table, from end to end. [`collect`] is the place to start reading.

mod after_commit;
mod collect;
mod dropped;
mod full_disk;
pub(crate) mod planning;
mod put_back;
mod save;
mod sweep;

pub use self::{
    after_commit::after_commit,
    collect::collect,
    planning::{plan, put_back},
    sweep::sweep,
};
