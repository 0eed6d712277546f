//! Single system calls on an open folder, and what their results mean to gleaner.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, Stat},
    io::Errno,
};

use crate::{
    backend::Stamp,
    error::{ErrorKind, Result, StoreError},
    key::Key,
    time::Timestamp,
};

pub(super) const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// Without `NONBLOCK`, opening a FIFO would hang.
pub(super) const FILE: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// Renames without replacing, and says whether the new name was free.
pub(super) fn rename_new(from: (&OwnedFd, &str), to: (&OwnedFd, &str)) -> Result<bool, Errno> {
    let renamed = match fs::renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE) {
        // NFS and some FUSE file systems lack the flag.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
            fs::linkat(from.0, from.1, to.0, to.1, AtFlags::empty())
                .and_then(|()| fs::unlinkat(from.0, from.1, AtFlags::empty()))
        }
        renamed => renamed,
    };
    match renamed {
        Err(Errno::EXIST) => Ok(false),
        renamed => renamed.map(|()| true),
    }
}

pub(super) fn subfolder(parent: &OwnedFd, name: &str, place: &str) -> Result<Option<OwnedFd>> {
    match fs::openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty()) {
        Ok(folder) => Ok(Some(folder)),
        Err(Errno::NOENT | Errno::NAMETOOLONG) => Ok(None),
        Err(Errno::NOTDIR | Errno::LOOP) => match stat_in(parent, name, place)? {
            Some(stat) if file_type(&stat) == FileType::Symlink => Err(symlink_error(place)),
            _ => Ok(None),
        },
        Err(errno) => Err(failure(place)(errno)),
    }
}

pub(super) fn stat_in(
    folder: impl AsFd,
    name: &str,
    place: impl std::fmt::Display,
) -> Result<Option<Stat>> {
    match fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT | Errno::NAMETOOLONG) => Ok(None),
        stat => stat.map(Some).map_err(failure(place)),
    }
}

pub(super) fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(super) fn modified(stat: &Stat) -> Timestamp {
    Timestamp::from_unix(stat.st_mtime, stat.st_mtime_nsec.try_into().unwrap_or(0))
}

pub(super) fn changed(stat: &Stat) -> Timestamp {
    Timestamp::from_unix(stat.st_ctime, stat.st_ctime_nsec.try_into().unwrap_or(0))
}

pub(super) fn stamp(stat: &Stat) -> Stamp {
    Stamp {
        size: stat.st_size.try_into().unwrap_or(0),
        modified: modified(stat),
        tag: stat.st_ino.to_string().into(),
    }
}

pub(super) fn regular_file_stamp(stat: &Stat, key: &Key) -> Result<Stamp> {
    match file_type(stat) {
        FileType::RegularFile => Ok(stamp(stat)),
        FileType::Symlink => Err(symlink_error(key)),
        _ => Err(StoreError::new(ErrorKind::Malformed, key, "is not a regular file")),
    }
}

pub(super) fn symlink_error(place: impl std::fmt::Display) -> StoreError {
    let cause = "is or lies behind a symbolic link, which gleaner does not follow";
    StoreError::new(ErrorKind::Malformed, place, cause)
}

/// Turns a system error into one that names `place`.
pub(super) fn failure<E: Into<io::Error>>(
    place: impl std::fmt::Display,
) -> impl Fn(E) -> StoreError {
    move |error| {
        use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        let error = error.into();
        match error.kind() {
            PermissionDenied | ReadOnlyFilesystem => {
                let cause =
                    format!("{error}. Run gleaner as the store's owner, on a writable mount");
                StoreError::new(ErrorKind::Denied, &place, cause)
            }
            StorageFull | QuotaExceeded => {
                let cause = format!("{error}. `gleaner collect` makes room if anything may go");
                StoreError::new(ErrorKind::Full, &place, cause)
            }
            _ => StoreError::new(ErrorKind::Unavailable, &place, error),
        }
    }
}
