//! A catalog that speaks Iceberg's REST protocol, and writes the metadata files itself.

mod commit;
mod loader;
mod lost_refs;
mod session;
mod trial;
mod vended;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use async_trait::async_trait;
use gleaner_format::{Commit, Error, Result};
use serde::Deserialize;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use self::{
    loader::{Loader, TableResponse},
    session::Session,
    vended::Settings,
};
use super::{
    client::{Catalog, address_of},
    entry::{Entry, TableId, disambiguate},
    http::{Response, endless_pages, escape},
    listing::CatalogListing,
    properties::Properties,
};
use crate::{
    change::Change, files::Files, metadata::or_empty, metadata_file::MetadataFile,
    tasks::join_buffered,
};

pub(super) struct Rest {
    session: Arc<Session>,
    loader: Arc<Loader>,
    server: Option<String>,
    files: Arc<Files>,
    routes: OnceCell<Routes>,
}

/// What the server's configuration says about paths. Both are escaped already.
struct Routes {
    namespaces: String,
    separator: String,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default, deserialize_with = "or_empty")]
    defaults: Settings,
    #[serde(default, deserialize_with = "or_empty")]
    overrides: Settings,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Page {
    #[serde(default, deserialize_with = "or_empty")]
    namespaces: Vec<Vec<String>>,
    #[serde(default, deserialize_with = "or_empty")]
    identifiers: Vec<Identifier>,
    next_page_token: Option<String>,
    /// The answer that cut the listing short, if one did.
    #[serde(skip)]
    refused: Option<Response>,
}

#[derive(Deserialize)]
struct Identifier {
    name: String,
}

impl Rest {
    pub(super) async fn new(uri: &str, properties: Properties, files: Arc<Files>) -> Result<Self> {
        let session = Arc::new(Session::new(uri, properties, &files.connector).await?);
        let loader = Loader::new(session.clone(), files.clone());
        Ok(Self { session, loader, server: address_of(uri), files, routes: OnceCell::new() })
    }

    async fn routes(&self) -> Result<&Routes> {
        let properties = &self.session.properties;
        let configure = || async {
            let warehouse =
                properties.get("warehouse").map(|name| format!("?warehouse={}", escape(name)));
            let answer =
                self.session.get(&format!("config{}", warehouse.unwrap_or_default())).await?;
            let Config { defaults, overrides } = answer.json("read its configuration")?;
            let setting = |key: &str| {
                let (forced, usual) = (overrides.get(key), defaults.get(key));
                forced.map(String::as_str).or(properties.get(key)).or(usual.map(String::as_str))
            };
            let prefix = setting("prefix").unwrap_or_default().trim_matches('/');
            Ok(Routes {
                namespaces: format!("{prefix}/namespaces").trim_start_matches('/').into(),
                separator: setting("namespace-separator").unwrap_or("%1F").into(),
            })
        };
        self.routes.get_or_try_init(configure).await
    }

    /// `path` ends with `?` or `&`. A first answer that `means_none` is an empty list.
    async fn all_pages(&self, path: String, means_none: fn(&Response) -> bool) -> Result<Page> {
        let size = self.session.properties.get("rest-page-size").map(escape);
        let size = size.map(|size| format!("&pageSize={size}")).unwrap_or_default();
        let (mut all, mut token, mut tokens) = (Page::default(), String::new(), HashSet::new());
        loop {
            let answer =
                self.session.get(&format!("{path}pageToken={}{size}", escape(&token))).await?;
            if token.is_empty() && means_none(&answer) {
                return Ok(all);
            } else if answer.refusal().is_some() {
                return Ok(Page { refused: Some(answer), ..all });
            }
            let page: Page = answer.json("list the tables")?;
            all.namespaces.extend(page.namespaces);
            all.identifiers.extend(page.identifiers);
            match page.next_page_token.filter(|next| !next.is_empty()) {
                Some(next) if tokens.insert(next.clone()) => token = next,
                Some(_) => return Err(endless_pages("the catalog")),
                None => return Ok(all),
            }
        }
    }

    /// The tables of `namespace`, and the namespaces nested in it.
    async fn contents(&self, routes: &Routes, namespace: &[String]) -> Result<Page> {
        let (top, name) = (&routes.namespaces, routes.namespace(namespace));
        // Some catalogs have no nested namespaces, and take the question for a mistake.
        let has_none = |answer: &Response| answer.status == 404 || answer.is_unsupported();
        // A 404 is a refusal here. It is also the answer for a namespace that is closed to this
        // user, renamed, or garbled by a proxy. One that was dropped is not in the next listing.
        let tables = self.all_pages(format!("{top}/{name}/tables?"), |_| false).await?;
        let nested = self.all_pages(format!("{top}?parent={name}&"), has_none).await?;
        let refused = tables.refused.or(nested.refused);
        Ok(Page { namespaces: nested.namespaces, refused, ..tables })
    }

    async fn path_of(&self, table: &TableId) -> Result<String> {
        let routes = self.routes().await?;
        let (namespace, name) = (routes.namespace(&table.namespace), escape(&table.name));
        if [&namespace, &name].iter().any(|part| matches!(part.as_str(), "" | "." | "..")) {
            return Err(Error::not_collectable("its name cannot be part of a URL", "Rename it"));
        }
        Ok(format!("{}/{namespace}/tables/{name}", routes.namespaces))
    }
}

#[async_trait]
impl Catalog for Rest {
    async fn list(&self) -> Result<CatalogListing> {
        let routes = self.routes().await?;
        let top = self.all_pages(format!("{}?", routes.namespaces), |_| false).await?;
        top.refused.map(|answer| answer.check("list the namespaces")).transpose()?;
        let (mut level, mut unlisted) = (top.namespaces, BTreeMap::new());
        let (mut seen, mut tables) = (HashSet::new(), BTreeSet::new());
        while !level.is_empty() {
            // Some servers ignore `parent`, and answer with the top level again.
            level.retain(|namespace| seen.insert(namespace.clone()));
            let namespaces = std::mem::take(&mut level);
            let reads = namespaces.iter().map(|namespace| self.contents(routes, namespace));
            for (namespace, contents) in namespaces.iter().zip(join_buffered(reads).await) {
                let Page { namespaces, identifiers, refused, .. } = contents?;
                unlisted.extend(
                    refused.and_then(|answer| Some((namespace.join("."), answer.refusal()?))),
                );
                level.extend(namespaces);
                tables.extend(identifiers.into_iter().map(|table| (namespace.clone(), table.name)));
            }
        }
        let entry = |(namespace, name)| Entry::new(TableId { namespace, name }, None);
        let entries = disambiguate(tables.into_iter().map(entry).collect());
        let namespaces = seen.iter().map(|levels| levels.join(".")).collect();
        Ok(CatalogListing { entries, namespaces, unlisted })
    }

    fn is_fenced(&self) -> bool {
        true
    }

    fn address(&self) -> Option<String> {
        let warehouse = self.session.properties.get("warehouse").unwrap_or_default();
        Some(format!("{} {warehouse} {}", self.server.as_ref()?, self.routes.get()?.namespaces))
    }

    /// A server refuses a snapshot whose sequence number is not the newest.
    fn takes_snapshots_back(&self) -> bool {
        false
    }

    async fn load(&self, table: &TableId) -> Result<Option<MetadataFile>> {
        self.loader.load(&self.path_of(table).await?).await
    }

    async fn try_commit(&self, table: &TableId, _: &CancellationToken) -> Result<bool> {
        let answer = self.session.post(&self.path_of(table).await?, &trial::request(table)).await?;
        trial::judge(&answer).map(|()| true)
    }

    async fn commit(
        &self,
        table: &TableId,
        base: &MetadataFile,
        change: &Change,
        _: &CancellationToken,
    ) -> Result<Commit> {
        // No requirement can say that there is no new ref, and a server drops a tag along with its
        // snapshot. Looking again now leaves such a tag only the time of one request to appear in.
        if self.load(table).await?.is_none_or(|now| now.path != base.path) {
            return Ok(Commit::Conflict);
        }
        let body = commit::request(table, &base.metadata, change);
        let answer = self.session.post(&self.path_of(table).await?, &body).await?;
        if answer.status == 409 {
            return Ok(Commit::Conflict);
        }
        answer.check("commit")?;
        let lost_refs = match answer.json::<TableResponse<'_>>("commit") {
            Ok(TableResponse { metadata_location, metadata, .. }) => {
                let after = MetadataFile::decode(metadata_location, metadata.get().into());
                match after.await {
                    Ok(after) => lost_refs::find(&self.files, base, &after, change).await,
                    Err(_) => Vec::new(),
                }
            }
            // The commit has landed whatever its answer holds.
            Err(_) => Vec::new(),
        };
        Ok(Commit::Landed { lost_refs })
    }
}

impl Routes {
    fn namespace(&self, levels: &[String]) -> String {
        levels.iter().map(|level| escape(level)).collect::<Vec<_>>().join(&self.separator)
    }
}
