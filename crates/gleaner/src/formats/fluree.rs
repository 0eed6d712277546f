use std::sync::Arc;

use gleaner_fluree::{Endpoint, Fluree, Heads, Http, Keys, Settings};
use gleaner_format::{Focus, Format};
use gleaner_store::Site;

use crate::{
    config::{self, PlaceOptions},
    dynamodb::table,
    exit::{Failure, Result},
};

pub(super) async fn open(
    site: &Site,
    place: &PlaceOptions,
    focus: Arc<Focus>,
) -> Result<Arc<dyn Format>> {
    let keys = place.key_file.as_deref().map(|file| {
        let keys = config::text::read(file).and_then(|text| Keys::parse(&text));
        keys.map_err(|cause| Failure::usage(format!("--key-file: {cause}")))
    });
    let keys = keys.transpose()?.unwrap_or_default();
    let heads = match &place.nameservice[..] {
        [] => Heads::InStore,
        [url] if url.starts_with("dynamodb:") => {
            Heads::DynamoDb(table("--nameservice", url, &site.connector).await?)
        }
        nodes => Heads::Raft(endpoints("--nameservice", "dynamodb://TABLE once, or ", nodes)?),
    };
    let served_by = endpoints("--served-by", "", &place.served_by)?;
    let file = place.fluree_token_file.clone();
    let http = Http::new(move || file.as_deref().map(config::text::read).transpose())?;
    let settings = Settings { keys, heads, served_by, network: Arc::new(http), focus };
    Ok(Arc::new(Fluree::new(site.backend.clone(), settings)))
}

/// The error does not quote a URL, which may hold a password.
fn endpoints(flag: &str, other_form: &str, urls: &[String]) -> Result<Vec<Endpoint>> {
    let wrong = || {
        Failure::usage(format!(
            "{flag} must read {other_form}http(s)://HOST[:PORT], with no password. Give a token \
             with --fluree-token-file"
        ))
    };
    urls.iter().map(|url| Endpoint::parse(url).ok_or_else(wrong)).collect()
}
