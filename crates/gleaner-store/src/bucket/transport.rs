//! Wraps object_store's HTTP client, to count each request and to read the store's clock.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use http::{Method, header::DATE};
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService,
        ReqwestConnector,
    },
};

use super::clock::StoreClock;
use crate::{Clock, ErrorKind, Meter, Operation, SystemClock};

#[derive(Clone, Debug)]
pub(super) struct Watcher {
    pub(super) clock: Arc<StoreClock>,
    pub(super) meter: Meter,
    /// For a watcher whose clients all have the same options.
    pub(super) pool: Option<Pool>,
}

/// One client for several buckets, since each new one reads the system's CA certificates again.
pub(crate) type Pool = Arc<OnceLock<HttpClient>>;

impl Watcher {
    pub(super) fn new(meter: Meter, pool: Option<Pool>) -> Self {
        Self { clock: Arc::default(), meter, pool }
    }
}

#[derive(Debug)]
struct Watched {
    client: HttpClient,
    watcher: Watcher,
}

impl HttpConnector for Watcher {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let pool = self.pool.clone().unwrap_or_default();
        let client = match pool.get() {
            Some(client) => client.clone(),
            None => ReqwestConnector::default().connect(options)?,
        };
        let client = pool.get_or_init(|| client).clone();
        Ok(HttpClient::new(Watched { client, watcher: self.clone() }))
    }
}

#[async_trait]
impl HttpService for Watched {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (operation, sent) = (operation(&request), SystemClock.now());
        let answer = self.client.execute(request).await;
        let failure = match answer.as_ref().map(|response| response.status().as_u16()) {
            // An absent key and a lost race are answers.
            Ok(200..300 | 404 | 409 | 412) => None,
            Ok(429 | 503) => Some(ErrorKind::Throttled),
            _ => Some(ErrorKind::Unavailable),
        };
        self.watcher.meter.count(operation, failure);
        // An error may be a proxy's, with the proxy's time.
        let headers = answer.as_ref().ok().filter(|_| failure.is_none()).map(HttpResponse::headers);
        if let Some(date) = headers.and_then(|headers| headers.get(DATE)?.to_str().ok()) {
            self.watcher.clock.observe(date, sent);
        }
        answer
    }
}

fn operation(request: &HttpRequest) -> Operation {
    let query = request.uri().query().unwrap_or_default();
    match *request.method() {
        Method::GET if query.contains("list") => Operation::List,
        Method::GET => Operation::Get,
        Method::HEAD => Operation::Head,
        Method::DELETE => Operation::Delete,
        _ if request.headers().contains_key("x-amz-copy-source") => Operation::Copy,
        _ => Operation::Put,
    }
}
