//! A store in a directory.
//!
//! object_store's local backend follows symbolic links and has no conditional write, so this one
//! is built on `openat` instead. Every system call that can wait runs off the async threads.

mod arrival;
mod backend;
#[cfg(target_os = "linux")]
mod cached;
mod list;
mod lock;
mod records;
mod scan;
mod sys;
#[cfg(test)]
mod tests;
mod tree;
mod unlink;

pub use self::backend::Disk;
