//! S3 and the stores that speak its protocol.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};
use object_store::path::Path;
use object_store::{ClientOptions, MultipartUpload, ObjectStoreExt, RetryConfig};
use redoflow_core::db::Settings;
use redoflow_core::db::tls::Pem;
use redoflow_core::{Error, Result, bail, error};
use redoflow_crds::Iceberg;
use tokio::runtime::Handle;

use crate::{http, lock};

const PART_BYTES: usize = 8 << 20;

pub struct S3 {
    builder: AmazonS3Builder,
    buckets: Mutex<HashMap<String, AmazonS3>>,
    runtime: Handle,
}

impl S3 {
    pub fn new(settings: &Settings, options: &Iceberg, runtime: Handle) -> Result<S3> {
        let variable = |name| std::env::var(name).ok().filter(|it| !it.is_empty());
        let endpoint = options.s3_endpoint.clone();
        let endpoint = endpoint
            .or(variable("AWS_ENDPOINT_URL_S3"))
            .or(variable("AWS_ENDPOINT_URL"));
        let region = options.s3_region.clone();
        let region = region
            .or(variable("AWS_REGION"))
            .or(variable("AWS_DEFAULT_REGION"));
        let client = match &endpoint {
            Some(endpoint) => http::client(endpoint, &Pem::read(settings)?)?,
            None => http::client("https:", &Pem::default())?,
        };
        // The engine retries too, and says so.
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(30),
            ..RetryConfig::default()
        };
        let mut builder = with_keys(AmazonS3Builder::new(), settings)?
            .with_http_connector(Transport(client))
            .with_allow_http(true)
            .with_config(AmazonS3ConfigKey::DisableBulkDelete, "true")
            .with_retry(retry);
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        if let Some(region) = region {
            builder = builder.with_region(region);
        }
        Ok(S3 {
            builder,
            buckets: Mutex::default(),
            runtime,
        })
    }

    pub fn read(&self, location: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let (bucket, key) = self.find(location)?;
        let read = async {
            match range {
                Some(range) => bucket.get_range(&key, range).await,
                None => bucket.get(&key).await?.bytes().await,
            }
        };
        self.runtime
            .block_on(read)
            .map_err(|cause| failure(location, &cause))
    }

    pub fn remove(&self, location: &str) -> Result<()> {
        let (bucket, key) = self.find(location)?;
        match self.runtime.block_on(bucket.delete(&key)) {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            outcome => outcome.map_err(|cause| failure(location, &cause)),
        }
    }

    pub fn upload(&self, location: &str) -> Result<Upload> {
        let (bucket, key) = self.find(location)?;
        Ok(Upload {
            location: location.into(),
            bucket,
            key,
            runtime: self.runtime.clone(),
            part: Vec::new(),
            parts: None,
        })
    }

    fn find(&self, location: &str) -> Result<(AmazonS3, Path)> {
        let place = ["s3://", "s3a://"]
            .iter()
            .find_map(|it| location.strip_prefix(it));
        let place = place.and_then(|place| place.split_once('/'));
        let Some((name, Ok(key))) = place.map(|(name, key)| (name, Path::parse(key))) else {
            bail!(
                Unsupported,
                "{location} is not in S3, the only storage that redoflow uses with a catalog"
            );
        };
        let mut buckets = lock(&self.buckets);
        if !buckets.contains_key(name) {
            let bucket = self.builder.clone().with_bucket_name(name).build();
            let bucket = bucket.map_err(|cause| error!(InvalidSpec, "{location}: {cause}"))?;
            buckets.insert(name.into(), bucket);
        }
        Ok((buckets[name].clone(), key))
    }
}

/// Without keys the library would ask the machine's metadata service, so they are required.
fn with_keys(builder: AmazonS3Builder, settings: &Settings) -> Result<AmazonS3Builder> {
    let mut found = [None, None, None];
    if let Some(secret) = &settings.secret {
        for (value, name) in found.iter_mut().zip(Iceberg::S3_KEYS) {
            *value = secret.text(name)?;
        }
    }
    if found[0].is_none() {
        found = Iceberg::S3_KEYS.map(|name| std::env::var(name).ok());
    }
    let [Some(id), Some(key), token] = found else {
        bail!(
            SecretMissing,
            "there are no keys for S3; put AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the Secret of secretRef, \
             or in the environment"
        );
    };
    let is_plain = |text: &String| text.trim().bytes().all(|byte| byte.is_ascii_graphic());
    if ![&id, &key].into_iter().chain(&token).all(is_plain) {
        bail!(
            SecretMissing,
            "a key for S3 has a blank or a character outside ASCII; correct it"
        );
    }
    let builder = builder
        .with_access_key_id(id.trim())
        .with_secret_access_key(key.trim());
    Ok(match token {
        Some(token) => builder.with_token(token.trim()),
        None => builder,
    })
}

pub struct Upload {
    location: String,
    bucket: AmazonS3,
    key: Path,
    runtime: Handle,
    part: Vec<u8>,
    /// `None` while it all fits one part.
    parts: Option<Box<dyn MultipartUpload>>,
}

impl Upload {
    /// Some stores take only parts of one size.
    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while self.part.len() + bytes.len() > PART_BYTES {
            let (now, later) = bytes.split_at(PART_BYTES - self.part.len());
            self.part.extend_from_slice(now);
            bytes = later;
            let sent = self.runtime.clone().block_on(self.send_part());
            sent.map_err(|cause| failure(&self.location, &cause))?;
        }
        self.part.extend_from_slice(bytes);
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        let sent = self.runtime.clone().block_on(self.send_rest());
        sent.map_err(|cause| failure(&self.location, &cause))
    }

    async fn send_part(&mut self) -> object_store::Result<()> {
        let parts = match self.parts.take() {
            Some(parts) => parts,
            None => self.bucket.put_multipart(&self.key).await?,
        };
        let part = std::mem::take(&mut self.part);
        self.parts.insert(parts).put_part(part.into()).await
    }

    async fn send_rest(&mut self) -> object_store::Result<()> {
        let rest = std::mem::take(&mut self.part).into();
        let Some(parts) = &mut self.parts else {
            return self.bucket.put(&self.key, rest).await.map(drop);
        };
        parts.put_part(rest).await?;
        parts.complete().await.map(drop)
    }
}

fn failure(location: &str, cause: &object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
    match cause {
        NotFound { .. } => super::gone(location),
        PermissionDenied { .. } | Unauthenticated { .. } => error!(
            PermissionDenied,
            "S3 refuses access to {location}; check the keys, their rights and iceberg.s3Region"
        ),
        _ => http::unreachable("S3", cause).at(location),
    }
}

/// The library's own would bring HTTP/2, and would not know the spec's certificates.
#[derive(Clone, Debug)]
struct Transport(reqwest::Client);

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // Each request may be repeated: a name is only ever given the same bytes.
        let failed = |cause: reqwest::Error| HttpError::new(HttpErrorKind::Request, cause);
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let request = self.0.request(head.method, head.uri.to_string());
        let sent = request.headers(head.headers).body(body).send().await;
        let (head, body) = ::http::Response::from(sent.map_err(failed)?).into_parts();
        let body = Full::new(body.collect().await.map_err(failed)?.to_bytes());
        let body = HttpResponseBody::new(body.map_err(|never| match never {}));
        Ok(HttpResponse::from_parts(head, body))
    }
}
