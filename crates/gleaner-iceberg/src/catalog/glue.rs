//! The AWS Glue Data Catalog, of which four calls are needed.

use async_trait::async_trait;
use gleaner_format::{Error, Result};
use gleaner_store::Connector;
use reqwest::{Request, Url};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    client::address_of,
    entry::{Entry, TableId},
    http::{Http, Response, endless_pages, endpoint, unsendable},
    listing::CatalogListing,
    metastore_table,
    pointer::{PointerStore, Swap},
    properties::Properties,
    sigv4::Signer,
};

/// An update replaces the whole definition, and takes these of the fields that a read gives.
const WRITABLE: [&str; 13] = [
    "Name",
    "Description",
    "Owner",
    "LastAccessTime",
    "LastAnalyzedTime",
    "Retention",
    "StorageDescriptor",
    "PartitionKeys",
    "ViewOriginalText",
    "ViewExpandedText",
    "TableType",
    "Parameters",
    "TargetTable",
];
const NOT_FOUND: &str = "EntityNotFoundException";

pub(super) struct Glue {
    http: Http,
    url: Url,
    signer: Signer,
    catalog_id: Option<String>,
    /// The catalog's id as a listing gave it. All accounts share an endpoint, so only this tells
    /// their catalogs apart.
    account: std::sync::OnceLock<String>,
    skips_archive: bool,
}

impl Glue {
    pub(super) async fn new(properties: &Properties, connector: &Connector) -> Result<Self> {
        let profile = properties.get("glue.profile-name").or(properties.get("client.profile-name"));
        let usual = connector.aws_access("Glue", profile).await;
        let url = properties.get("glue.endpoint").map(String::from).or(usual.endpoint.clone());
        let signer = Signer::new("glue", properties.get("glue.region"), properties, usual);
        let domain =
            if signer.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let url = url.unwrap_or_else(|| format!("https://glue.{}.{domain}", signer.region));
        Ok(Self {
            http: Http::new()?,
            url: endpoint("Glue's endpoint", &url)?,
            signer,
            catalog_id: properties.get("glue.id").map(Into::into),
            account: Default::default(),
            skips_archive: properties.boolean("glue.skip-archive")?.unwrap_or(true),
        })
    }

    async fn request(&self, operation: &str, mut body: Value) -> Result<Request> {
        if let Some(id) = &self.catalog_id {
            body["CatalogId"] = json!(id);
        }
        let request = (self.http.client.post(self.url.clone()))
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", format!("AWSGlue.{operation}"))
            .body(body.to_string());
        let mut request = request.build().map_err(unsendable)?;
        self.signer.sign(&mut request).await?;
        Ok(request)
    }

    async fn read(&self, operation: &str, body: Value) -> Result<Response> {
        self.http.read(self.request(operation, body).await?).await
    }

    /// Returns the items, and the response that cut the listing short if one did.
    async fn all_pages(
        &self,
        operation: &str,
        mut body: Value,
        list: &str,
    ) -> Result<(Vec<Value>, Option<Response>)> {
        let mut items = Vec::new();
        loop {
            let answer = self.read(operation, body.clone()).await?;
            if answer.refusal().is_some() {
                return Ok((items, Some(answer)));
            }
            let page: Value = answer.json("list the tables")?;
            items.extend(page[list].as_array().into_iter().flatten().cloned());
            match page["NextToken"].as_str().filter(|token| !token.is_empty()) {
                Some(token) if body["NextToken"] != token => body["NextToken"] = json!(token),
                Some(_) => {
                    return Err(endless_pages("Glue"));
                }
                None => return Ok((items, None)),
            }
        }
    }

    async fn definition(&self, table: &TableId) -> Result<Option<Value>> {
        let which = json!({"DatabaseName": table.namespace.concat(), "Name": table.name});
        let answer = self.read("GetTable", which).await?;
        if answer.status == 400 && answer.exception() == NOT_FOUND {
            return Ok(None);
        }
        Ok(answer.json::<Map<_, _>>("load the table")?.remove("Table"))
    }
}

#[async_trait]
impl PointerStore for Glue {
    async fn list(&self) -> Result<CatalogListing> {
        let mut tables = CatalogListing::default();
        let (databases, refused) =
            self.all_pages("GetDatabases", json!({}), "DatabaseList").await?;
        refused.map(|answer| answer.check("list the databases")).transpose()?;
        for database in databases {
            // A link shows the tables of another database a second time.
            let is_link = database["TargetDatabase"].is_object();
            if let Some(id) = database["CatalogId"].as_str().filter(|_| !is_link) {
                self.account.get_or_init(|| id.into());
            }
            let Some(database) = database["Name"].as_str().filter(|_| !is_link) else { continue };
            let (listed, refused) =
                self.all_pages("GetTables", json!({"DatabaseName": database}), "TableList").await?;
            // A database that was dropped meanwhile has no tables.
            let refusal = refused.filter(|answer| answer.exception() != NOT_FOUND);
            tables
                .unlisted
                .extend(refusal.and_then(|answer| Some((database.into(), answer.refusal()?))));
            tables.namespaces.insert(database.into());
            for table in listed {
                if let Some((name, file)) = table["Name"].as_str().zip(pointer(&table)) {
                    let id = TableId { namespace: vec![database.into()], name: name.into() };
                    tables.entries.push(Entry::new(id, Some(file.into())));
                }
            }
        }
        Ok(tables)
    }

    fn address(&self) -> Option<String> {
        let id = self.catalog_id.as_ref().or(self.account.get()).map_or("", String::as_str);
        Some(format!("{} {id}", address_of(self.url.as_str())?))
    }

    async fn get(&self, table: &TableId) -> Result<Option<String>> {
        Ok(self.definition(table).await?.as_ref().and_then(pointer).map(Into::into))
    }

    async fn swap(&self, table: &TableId, swap: Swap) -> Result<bool> {
        let definition = self.definition(table).await?;
        let Some(mut definition) = definition.filter(|found| pointer(found) == Some(&swap.old))
        else {
            return Ok(false);
        };
        if !definition["VersionId"].is_string() {
            let cause = "gives the table no VersionId, so a commit could overwrite another's";
            return Err(Error::damaged(
                "Glue",
                cause,
                "Check that glue.endpoint is AWS Glue, or imitates it in full",
            ));
        }
        let parameters = &mut definition["Parameters"];
        for (key, value) in metastore_table::updates(&swap, |key| parameters.get(key).is_some()) {
            parameters[key] = json!(value);
        }
        let field = |name: &&str| Some((name.to_string(), definition.get(*name)?.clone()));
        let update = json!({
            "DatabaseName": table.namespace.concat(),
            "TableInput": WRITABLE.iter().filter_map(field).collect::<Map<_, _>>(),
            "VersionId": definition["VersionId"],
            "SkipArchive": self.skips_archive,
        });
        let answer = self.http.send(self.request("UpdateTable", update).await?).await?;
        match answer.exception().as_str() {
            "ConcurrentModificationException" | NOT_FOUND => Ok(false),
            _ => answer.check("commit").map(|()| true),
        }
    }

    /// An update replaces the whole definition, so this names a table beside it that does not exist.
    async fn try_swap(&self, table: &TableId, _: &CancellationToken) -> Result<()> {
        let absent = json!({"Name": format!("gleaner_doctor_{}", uuid::Uuid::new_v4().simple())});
        let update = json!({"DatabaseName": table.namespace.concat(), "TableInput": absent});
        let answer = self.http.send(self.request("UpdateTable", update).await?).await?;
        match answer.exception().as_str() {
            NOT_FOUND => Ok(()),
            _ => answer.check("use glue:UpdateTable in the table's database"),
        }
    }
}

/// The path of the table's metadata file. `None` if it is not an Iceberg table.
fn pointer(definition: &Value) -> Option<&str> {
    let is_link = definition["TargetTable"].is_object();
    metastore_table::pointer(|key| definition["Parameters"][key].as_str()).filter(|_| !is_link)
}
