//! Wraps object_store's HTTP client, to count each request, to read the store's clock and the
//! storage classes that it lists, and to send a small request again when it gets no answer.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use async_trait::async_trait;
use http::{
    Method, StatusCode,
    header::{CONTENT_LENGTH, DATE},
};
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService,
        ReqwestConnector,
    },
};

use super::{
    classes::UnusualKeys,
    clock::{LocalTime, StoreClock},
};
use crate::{
    aws::SharedClient,
    error::ErrorKind,
    meter::{Meter, Operation},
    timeouts::hedged,
};

/// A larger request may be slow for its size alone, and sending it twice would only slow it
/// further.
pub(super) const MAX_HEDGED_BYTES: usize = 1 << 20;
const S3_COPY_SOURCE: &str = "x-amz-copy-source";
const AZURE_COPY_SOURCE: &str = "x-ms-copy-source";

#[derive(Clone, Debug)]
pub(crate) struct Transport {
    pub(super) clock: Arc<StoreClock>,
    pub(super) unusual: Arc<UnusualKeys>,
    pub(super) meter: Meter,
    /// The HTTP client to reuse. This is set only where all clients have the same options.
    shared: Option<SharedClient>,
}

/// As an extension of a request, counts how often it is sent, by hedging and by retries.
#[derive(Clone, Default)]
pub(super) struct Attempts(Arc<AtomicUsize>);

impl Attempts {
    pub(super) fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Transport {
    pub(super) fn new(meter: Meter, shared: Option<SharedClient>) -> Self {
        Self { clock: Arc::default(), unusual: Arc::default(), meter, shared }
    }
}

#[derive(Debug)]
struct ObservedClient {
    client: HttpClient,
    transport: Transport,
}

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let shared = self.shared.clone().unwrap_or_default();
        let client = match shared.get() {
            Some(client) => client.clone(),
            None => ReqwestConnector::default().connect(options)?,
        };
        let client = shared.get_or_init(|| client).clone();
        Ok(HttpClient::new(ObservedClient { client, transport: self.clone() }))
    }
}

#[async_trait]
impl HttpService for ObservedClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (operation, meter) = (operation(&request), &self.transport.meter);
        let answer = match may_hedge(&request) {
            true => hedged(meter, operation, || self.send(request.clone()), Result::is_ok).await,
            false => self.send(request).await,
        };
        meter.count(operation, answer.as_ref().map_or(Some(ErrorKind::Unavailable), failure));
        answer
    }
}

impl ObservedClient {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if let Some(Attempts(attempts)) = request.extensions().get() {
            attempts.fetch_add(1, Ordering::Relaxed);
        }
        let (operation, sent) = (operation(&request), LocalTime::now());
        let is_s3_copy = request.headers().contains_key(S3_COPY_SOURCE);
        let mut response = self.client.execute(request).await?;
        if is_s3_copy {
            response = require_copy_result(response).await?;
        }
        let header = |name| response.headers().get(name)?.to_str().ok();
        // An error may come from a proxy and carry the proxy's time, so it does not set the clock.
        if let Some(date) = header(DATE).filter(|_| failure(&response).is_none()) {
            self.transport.clock.observe(date, sent);
        }
        let length = header(CONTENT_LENGTH).and_then(|length| length.parse::<usize>().ok());
        if operation != Operation::List && length.is_none_or(|length| length > MAX_HEDGED_BYTES) {
            return Ok(response);
        }
        // An answer can also stall after its headers. So read a small body here, where hedging
        // covers it.
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        if operation == Operation::List {
            self.transport.unusual.note_listing(&body);
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

/// S3 may answer a copy with 200 and then fail, and object_store recognizes only some of those
/// failures. The source is deleted on the strength of this answer, so a success without a complete
/// result becomes a 500. object_store retries that, and then reports the error in its body.
async fn require_copy_result(response: HttpResponse) -> Result<HttpResponse, HttpError> {
    let (mut head, body) = response.into_parts();
    let body = body.bytes().await?;
    let text = String::from_utf8_lossy(&body);
    let is_complete = text.contains("<ETag>") && text.contains("</CopyObjectResult>");
    if head.status.is_success() && !is_complete {
        head.status = StatusCode::INTERNAL_SERVER_ERROR;
    }
    Ok(HttpResponse::from_parts(head, body.into()))
}

fn may_hedge(request: &HttpRequest) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD | Method::PUT)
        && request.body().content_length() <= MAX_HEDGED_BYTES
}

fn failure(response: &HttpResponse) -> Option<ErrorKind> {
    match response.status().as_u16() {
        // An absent key and a lost race are answers.
        200..300 | 404 | 409 | 412 => None,
        429 | 503 => Some(ErrorKind::Throttled),
        _ => Some(ErrorKind::Unavailable),
    }
}

fn operation(request: &HttpRequest) -> Operation {
    if let Some(operation) = request.extensions().get() {
        return *operation;
    }
    let query = request.uri().query().unwrap_or_default();
    match *request.method() {
        Method::GET if query.contains("list") => Operation::List,
        Method::GET => Operation::Get,
        Method::HEAD => Operation::Head,
        Method::DELETE => Operation::Delete,
        _ if request.headers().contains_key(S3_COPY_SOURCE) => Operation::Copy,
        _ if request.headers().contains_key(AZURE_COPY_SOURCE) => Operation::Copy,
        _ => Operation::Put,
    }
}
