//! Where the paths in a table's log lead. No I/O.

use std::borrow::Cow;

use gleaner_store::{Key, Location, Uri, azure_account};
use percent_encoding::percent_decode_str;

use crate::vector::Stored;

#[derive(Clone)]
pub(crate) struct Places {
    table: Location,
}

/// All spellings of one file come to one place, unless they go through a link or a mount.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place<'a> {
    /// Relative to the table's folder.
    Own(Cow<'a, str>),
    /// An absolute path or URL, with nothing escaped.
    Outside(String),
}

impl Places {
    pub(crate) fn new(table: Location) -> Self {
        Self { table }
    }

    pub(crate) fn place<'a>(&self, uri: &'a str) -> Place<'a> {
        let path = decode(uri);
        if is_absolute(uri) { self.absolute(&path) } else { self.relative(path) }
    }

    /// The file of the deletion vector with this id, if it has one.
    pub(crate) fn place_of_vector<'a>(&self, id: &'a str) -> Option<Place<'a>> {
        match Stored::of(id)? {
            Stored::Inline => None,
            Stored::Beside(path) => Some(self.relative(path.into())),
            Stored::At(uri) => Some(self.place(uri)),
        }
    }

    fn relative<'a>(&self, path: Cow<'a, str>) -> Place<'a> {
        match path.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
            true => self.absolute(&format!("{}/{path}", self.table)),
            false => Place::Own(path),
        }
    }

    fn absolute(&self, text: &str) -> Place<'static> {
        let Some(uri) = Uri::parse(text) else { return Place::Outside(text.into()) };
        let path = without_dots(uri.path);
        let uri = Uri { path: &path, ..uri };
        let location = uri.location(azure_account()).ok().flatten();
        match location.as_ref().and_then(|location| below(location, &self.table)) {
            Some(path) if !path.is_empty() => Place::Own(path.to_owned().into()),
            _ => Place::Outside(format!("{}://{}{path}", uri.scheme, uri.authority)),
        }
    }
}

/// A path is a URI, so it is decoded exactly once. A plus sign stands for itself.
pub(crate) fn decode(uri: &str) -> Cow<'_, str> {
    // Most paths escape nothing, and a search tells that many times faster than the decoder does.
    if uri.contains('%') { percent_decode_str(uri).decode_utf8_lossy() } else { uri.into() }
}

/// A partition's folder may end in a colon, as in `at=12:/`, and is no scheme.
fn is_absolute(uri: &str) -> bool {
    let is_of_a_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    let has_scheme =
        |(first, rest): (&str, &str)| rest.starts_with('/') && first.chars().all(is_of_a_scheme);
    uri.starts_with('/') || uri.split_once(':').is_some_and(has_scheme)
}

fn without_dots(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    format!("/{}", segments.join("/"))
}

fn below<'a>(place: &'a Location, folder: &Location) -> Option<&'a str> {
    match (place, folder) {
        (Location::Directory(path), Location::Directory(top)) => {
            path.strip_prefix(top).ok()?.to_str()
        }
        (
            Location::Bucket { cloud, bucket, prefix },
            Location::Bucket { cloud: its_cloud, bucket: its_bucket, prefix: top },
        ) if (cloud, bucket) == (its_cloud, its_bucket) => Key::below(prefix, top),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place<'a>(table: &str, uri: &'a str) -> Place<'a> {
        Places::new(table.parse().unwrap()).place(uri)
    }

    #[test]
    fn every_spelling_of_a_file_comes_to_one_place() {
        let own = Place::Own("k=12%3A30 +/f".into());
        for start in
            ["", "./", "../t/", "/w/t/", "file:/w/t/", "FILE:///w//t/", "file://localhost/w/t/"]
        {
            assert_eq!(place("/w/t", &format!("{start}k=12%253A30%20+/f")), own, "{start}");
        }
        assert_eq!(place("s3://b/t", "s3a://b/t/k%3D12%253A30 %2B/f"), own);
        assert_eq!(place("/w/t", "at=12:/f"), Place::Own("at=12:/f".into()));
    }

    #[test]
    fn a_file_of_another_folder_or_bucket_is_outside() {
        for (uri, outside) in [
            ("../t2/f", "s3://b/t2/f"),
            ("s3a://c/t/a%20b", "s3a://c/t/a b"),
            ("dbfs:/mnt/t/f", "dbfs:///mnt/t/f"),
        ] {
            assert_eq!(place("s3://b/t", uri), Place::Outside(outside.into()));
        }
    }
}
