//! A store whose format was not given.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use gleaner_store::{Backend, Key, Listing};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{Discovered, Format, Ledger, walk};
use crate::{Error, Result};

/// Finds out at first contact, which for a daemon may come long after its start, and from then on
/// stands for the formats that it found.
pub struct Detect {
    backend: Arc<dyn Backend>,
    /// Has the whole store, if it is there at all.
    sole: Arc<dyn Format>,
    /// Their ledgers are folders, and may lie side by side. The first to claim one has it.
    tables: Vec<Arc<dyn Format>>,
    found: OnceCell<Vec<Arc<dyn Format>>>,
    /// What the search saw, if it was all one format's. The first discovery takes it.
    claimed: Mutex<Option<Vec<(Key, Listing)>>>,
    owners: Mutex<HashMap<String, usize>>,
}

struct Claim {
    format: Arc<dyn Format>,
    folder: Key,
    listing: Listing,
}

impl Claim {
    fn is_by(&self, format: &Arc<dyn Format>) -> bool {
        Arc::ptr_eq(&self.format, format)
    }
}

impl Detect {
    pub fn new(
        backend: Arc<dyn Backend>,
        sole: Arc<dyn Format>,
        tables: Vec<Arc<dyn Format>>,
    ) -> Self {
        let (found, claimed, owners) = Default::default();
        Self { backend, sole, tables, found, claimed, owners }
    }

    async fn formats(&self) -> Result<&[Arc<dyn Format>]> {
        // "Nothing yet" is not remembered.
        let search = || async {
            let found = self.search().await.map_err(Some)?;
            if found.is_empty() { Err(None) } else { Ok(found) }
        };
        match self.found.get_or_try_init(search).await {
            Ok(found) => Ok(found),
            Err(None) => Ok(&[]),
            Err(Some(error)) => Err(error),
        }
    }

    async fn search(&self) -> Result<Vec<Arc<dyn Format>>> {
        let all: Vec<_> = [&self.sole].into_iter().chain(&self.tables).collect();
        // Not waited for: a listing that needs the answer waits, or meets the failure, by itself.
        let backend = self.backend.clone();
        tokio::spawn(async move { backend.prepare_to_list(&Key::root()).await });
        let mut claims = self.claims_of(&all).await?;
        if claims.iter().any(|claim| claim.is_by(&self.sole)) {
            if self.sole.is_present().await? {
                return Ok(vec![self.sole.clone()]);
            }
            // Its sign was a false one, and may have hidden tables below it.
            claims = self.claims_of(&all[1..]).await?;
        }
        let has_claimed = |format: &&Arc<dyn Format>| claims.iter().any(|c| c.is_by(format));
        let found: Vec<_> = self.tables.iter().filter(has_claimed).cloned().collect();
        if found.len() == 1 {
            *self.claimed.lock() =
                Some(claims.into_iter().map(|c| (c.folder, c.listing)).collect());
        }
        Ok(found)
    }

    async fn claims_of(&self, formats: &[&Arc<dyn Format>]) -> Result<Vec<Claim>> {
        let claim = |folder: Key, listing| async move {
            for format in formats {
                if format.claims(&folder, &listing).await? {
                    return Ok(Some(Claim { format: Arc::clone(format), folder, listing }));
                }
            }
            Ok(None)
        };
        let claims = walk(&*self.backend, |_| None, claim).await?;
        Ok(claims.into_iter().map(|(_, claim)| claim).collect())
    }

    fn only(&self) -> Option<&Arc<dyn Format>> {
        self.found.get().filter(|found| found.len() == 1)?.first()
    }
}

#[async_trait]
impl Format for Detect {
    fn name(&self) -> &'static str {
        self.only().map_or("unknown", |format| format.name())
    }

    async fn is_present(&self) -> Result<bool> {
        Ok(!self.formats().await?.is_empty())
    }

    async fn discover(&self) -> Result<Vec<Discovered>> {
        let formats = self.formats().await?;
        let claimed = self.claimed.lock().take();
        if let Some((format, claimed)) = formats.first().zip(claimed) {
            return format.discover_among(claimed).await;
        }
        let (mut ledgers, mut owners) = (Vec::new(), HashMap::new());
        for (at, format) in formats.iter().enumerate() {
            for ledger in format.discover().await? {
                if formats.len() > 1
                    && let Some(other) = owners.insert(ledger.name.clone(), at)
                {
                    return Err(Error::Usage(format!(
                        "both {} and {} have a ledger {:?} here. Choose one with --format",
                        formats[other].name(),
                        format.name(),
                        ledger.name
                    )));
                }
                ledgers.push(ledger);
            }
        }
        *self.owners.lock() = owners;
        Ok(ledgers)
    }

    fn homes(&self) -> Option<Key> {
        self.only()?.homes()
    }

    fn ledger(&self, name: &str) -> Result<Arc<dyn Ledger>> {
        let owner = || self.found.get()?.get(*self.owners.lock().get(name)?);
        self.only().or_else(owner).ok_or_else(|| Error::no_ledger(name))?.ledger(name)
    }
}
