//! Lists a large prefix as ranges, up to sixteen of them side by side.
//!
//! A listing is one page after another. But names are mostly random hex, so once a listing has
//! proved long, the rest of it can be cut at each further digit. A caller that knows the names can
//! say where to cut.

use std::sync::Arc;

use futures::{
    StreamExt, TryStreamExt,
    future::ready,
    stream::{self, BoxStream},
};

use crate::{backend::Object, error::Result, key::Key};

const PAGE: usize = 1_000;
/// Each range reads up to a page past its end, so splitting pays off only for a long listing.
const PAGES_BEFORE_SPLITTING: usize = 8;
const RANGES_AT_ONCE: usize = 16;

type Objects<'a> = BoxStream<'a, Result<Object>>;
type Pages<'a> = BoxStream<'a, Result<Vec<Object>>>;
/// Lists all that follows a key.
type ListAfter<'a> = Arc<dyn Fn(Option<&Key>) -> Objects<'a> + Send + Sync + 'a>;

/// One listing that has no end yet.
struct OpenListing<'a> {
    after: ListAfter<'a>,
    pages: Pages<'a>,
    count: usize,
    last: Option<Key>,
    may_split: bool,
}

/// Lists all that follows `start`. Without `may_split`, that is one listing.
pub(super) fn scan<'a>(after: ListAfter<'a>, start: Option<&Key>, may_split: bool) -> Pages<'a> {
    let open = OpenListing { pages: pages(after(start)), after, count: 0, last: None, may_split };
    let step = |open: Option<OpenListing<'a>>| async {
        let Some(mut open) = open else { return Ok(None) };
        Ok(open.pages.try_next().await?.map(|page| open.step(page)))
    };
    stream::try_unfold(Some(open), step).try_flatten().boxed()
}

/// Lists everything, as the ranges between the sorted `cuts`.
pub(super) fn scan_between(after: ListAfter<'_>, mut cuts: Vec<Key>) -> Pages<'_> {
    let begin = async move {
        let mut whole = pages(after(None));
        let first = whole.try_next().await?.unwrap_or_default();
        // Only the first page can show that the bucket lists in order, and that there is more.
        let is_sorted = first.iter().map(|object| &object.key).is_sorted();
        let rest = match first.get(PAGE - 1).filter(|_| is_sorted) {
            None => whole,
            Some(last) => {
                cuts.retain(|cut| *cut > last.key);
                cuts.insert(0, last.key.clone());
                let between = cuts
                    .windows(2)
                    .map(|ends| short_range(after.clone(), ends[0].clone(), ends[1].clone()));
                let ranges: Vec<_> =
                    between.chain([scan(after.clone(), cuts.last(), true)]).collect();
                stream::iter(ranges).flatten_unordered(RANGES_AT_ONCE).boxed()
            }
        };
        Ok(stream::once(ready(Ok(first))).chain(rest))
    };
    stream::once(begin).try_flatten().boxed()
}

/// Lists what follows `start`, up to and including `end`. Each page is a listing of its own: asked
/// for a second page, MinIO goes on to walk far past the range's end.
fn short_range(after: ListAfter<'_>, start: Key, end: Key) -> Pages<'_> {
    let next_page = move |start: Option<Key>| {
        let (after, end) = (after.clone(), end.clone());
        async move {
            let Some(start) = start else { return Ok(None) };
            let within = after(Some(&start))
                .try_filter(|object| ready(object.key > start))
                .try_take_while(|object| ready(Ok(object.key <= end)));
            let page: Vec<_> = within.take(PAGE).try_collect().await?;
            let next = page.get(PAGE - 1).map(|last| last.key.clone());
            Ok(Some((page, next)))
        }
    };
    stream::try_unfold(Some(start), next_page).boxed()
}

impl<'a> OpenListing<'a> {
    /// Answers with `page`, and with all the rest if this is where to cut.
    fn step(mut self, page: Vec<Object>) -> (Pages<'a>, Option<Self>) {
        // A directory bucket lists in no order, and then ranges would miss keys.
        self.may_split &= self.last.iter().chain(page.iter().map(|object| &object.key)).is_sorted();
        self.last = page.last().map(|object| object.key.clone());
        self.count += 1;
        let is_long = self.may_split && self.count >= PAGES_BEFORE_SPLITTING && page.len() == PAGE;
        let cuts =
            if is_long { split_points(&page[0].key, &page[PAGE - 1].key) } else { Vec::new() };
        let page = stream::once(ready(Ok(page)));
        if cuts.is_empty() {
            return (page.boxed(), Some(self));
        }
        let ranges = self.last.iter().chain(&cuts).zip(cuts.clone()).map(|(start, end)| {
            let is_within = move |object: &Object| ready(Ok(object.key <= end));
            pages((self.after)(Some(start)).try_take_while(is_within).boxed())
        });
        // The last range has no end and may reach another large folder, so it may be split again.
        let rest = scan(self.after.clone(), cuts.last(), true);
        (page.chain(stream::select_all(ranges.chain([rest]))).boxed(), None)
    }
}

fn pages(objects: Objects<'_>) -> Pages<'_> {
    objects.try_chunks(PAGE).map_err(|error| error.1).boxed()
}

/// The keys at which to split the rest of a listing, in order. `first` and `last` are the ends of
/// one page, so what they share is fixed text and then the first digits of the random part.
fn split_points(first: &Key, last: &Key) -> Vec<Key> {
    let (first, last) = (first.as_str(), last.as_str());
    let shared = first.chars().zip(last.chars()).take_while(|(a, b)| a == b);
    let shared: String = shared.map(|(c, _)| c).collect();
    let fixed = shared.trim_end_matches(|c| matches!(c, '0'..='9' | 'a'..='f'));
    let cuts = "123456789abcdef".chars().map(|digit| format!("{fixed}{digit}"));
    // Pages that span folders say nothing about names.
    let is_useful = |cut: &String| cut.as_str() > last && !last[fixed.len()..].contains('/');
    cuts.filter(is_useful).filter_map(|cut| Key::parse(&cut).ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::{backend::Stamp, time::Timestamp};

    /// Answers with what was found, sorted, and with the number of listings.
    async fn scan_of(listed: &[Key], cuts: &[Key]) -> (Vec<Key>, usize) {
        let (stamp, listings) =
            (Stamp { size: 0, modified: Timestamp::EPOCH, tag: "".into() }, AtomicUsize::new(0));
        let after = |after: Option<&Key>| {
            listings.fetch_add(1, Ordering::Relaxed);
            let keys = listed.iter().filter(|key| Some(*key) > after);
            let objects: Vec<_> =
                keys.map(|key| Ok(Object::new(key.clone(), stamp.clone()))).collect();
            stream::iter(objects).boxed()
        };
        let pages = match cuts {
            [] => scan(Arc::new(after), None, true),
            _ => scan_between(Arc::new(after), cuts.into()),
        };
        let found = pages.try_concat().await.unwrap();
        let mut found: Vec<_> = found.into_iter().map(|object| object.key).collect();
        found.sort();
        (found, listings.load(Ordering::Relaxed))
    }

    fn keys() -> Vec<Key> {
        let hashed = (0..0x1_0000).map(|n| format!("a/data-{n:04x}"));
        let others = ["a/data-7", "a/data-z", "a/é", "b/x"].map(String::from);
        let mut keys: Vec<_> = hashed.chain(others).map(|key| Key::parse(&key).unwrap()).collect();
        keys.sort();
        keys
    }

    #[tokio::test]
    async fn ranges_list_each_key_once() {
        assert_eq!(scan_of(&keys(), &[]).await, (keys(), 16));
    }

    #[tokio::test]
    async fn a_callers_cuts_list_each_key_once_wherever_they_fall() {
        let keys = &keys()[..7_000];
        let cuts = [500, 1_800, 1_801, 2_801, 5_000].map(|at| keys[at].clone());
        assert_eq!(scan_of(keys, &cuts).await, (keys.into(), 9));
        assert_eq!(scan_of(&keys[..999], &cuts).await, (keys[..999].into(), 1));
        for absent in ["0", "z"].map(|key| Key::parse(key).unwrap()) {
            assert_eq!(scan_of(keys, &[absent]).await.0, keys);
        }
    }

    #[tokio::test]
    async fn a_listing_in_no_order_is_not_cut() {
        let mut listed = keys();
        listed.swap(10, 20_000);
        assert_eq!(scan_of(&listed, &[]).await, (keys(), 1));
        assert_eq!(scan_of(&listed, &keys()[2_000..2_001]).await, (keys(), 1));
    }
}
