//! AWS's failures, each with its next step. EC2's errors are untyped, so codes decide.

use std::error::Error as StdError;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use crate::adapters::env;
use crate::model::error::chain;
use crate::model::{Error, Kind};

const OWN_AUTHORITY: &str =
    "behind a proxy that inspects TLS, set AWS_CA_BUNDLE to the file with its certificate";

pub trait ApiError: ProvideErrorMetadata + StdError + 'static {}
impl<E: ProvideErrorMetadata + StdError + 'static> ApiError for E {}

pub fn code(error: &SdkError<impl ApiError>) -> &str {
    error.code().unwrap_or_default()
}

/// The SDK cannot ask for the code, though the AWS CLI can.
pub fn needs_mfa(error: Error, profile: &str) -> Error {
    let export = format!("aws configure export-credentials --profile {profile} --format env");
    Error::failed(format!("the AWS profile {profile} needs an MFA code, which gcluster cannot ask for"))
        .details(error.details)
        .hint(format!("run `eval \"$({export})\"`, then gcluster without a profile"))
}

fn profile_flag(profile: Option<&str>) -> String {
    let profile = profile.map(str::to_owned).or_else(|| env::variable("AWS_PROFILE"));
    profile.map(|profile| format!(" --profile {profile}")).unwrap_or_default()
}

pub fn credentials(error: &CredentialsError, profile: Option<&str>) -> Error {
    let (flag, cause) = (profile_flag(profile), chain(error));
    if matches!(error, CredentialsError::CredentialsNotLoaded(_)) && flag.is_empty() {
        return Error::new(Kind::Unavailable, "no AWS credentials were found")
            .hint("run `aws configure`, `aws login` or `aws sso login`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
            .hint("`gcluster start --local` runs a free cluster on Docker, with no account");
    }
    let says = |word| cause.to_lowercase().contains(word);
    let log_in = |command| format!("run `aws {command}{flag}`, then run this again");
    let (message, hint) = if says("sso") && says("token") {
        ("your AWS SSO login has expired or is missing", log_in("sso login"))
    } else if says("login token") || says("login/cache") {
        ("your AWS login has expired or is missing", log_in("login"))
    } else if says("certificate") {
        ("cannot get credentials from AWS", OWN_AUTHORITY.to_owned())
    } else {
        let hint = format!("check the profile with `aws sts get-caller-identity{flag}`");
        ("cannot get credentials from your AWS profile", hint)
    };
    Error::failed(message).detail(cause).hint(hint)
}

pub fn explain(action: &str, error: &SdkError<impl ApiError>, profile: Option<&str>) -> Error {
    let mut causes = std::iter::successors(Some(error as &(dyn StdError + 'static)), |&cause| cause.source());
    if let Some(cause) = causes.find_map(|cause| cause.downcast_ref::<CredentialsError>()) {
        return credentials(cause, profile).with_kind(Kind::Failed);
    }
    let Some(code) = error.code() else {
        let cause = chain(error);
        let hint = match cause.contains("certificate") {
            true => OWN_AUTHORITY,
            false => "check your network and the region's name, then run this again",
        };
        return Error::failed(format!("AWS did not answer {action}")).detail(cause).hint(hint);
    };
    let flag = profile_flag(profile);
    let (message, hint) = match code {
        "RequestExpired" | "ExpiredToken" | "ExpiredTokenException" => (
            "your AWS credentials have expired".to_owned(),
            format!("renew them (for SSO, `aws sso login{flag}`) and check this machine's clock"),
        ),
        "AuthFailure" | "InvalidClientTokenId" | "SignatureDoesNotMatch" | "UnrecognizedClientException" => (
            "AWS does not accept your credentials".to_owned(),
            format!("check them with `aws sts get-caller-identity{flag}`, and that the region is enabled for the account"),
        ),
        "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException" => (
            format!("your AWS identity may not call {action}"),
            "`gcluster iam-policy` prints a policy for the account's administrator to attach".to_owned(),
        ),
        "AuthFailure.ServiceLinkedRoleCreationNotPermitted" => (
            "this account has never used spot, and you may not turn it on".to_owned(),
            "an administrator can run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`".to_owned(),
        ),
        _ if error.message().is_some_and(|it| it.contains("not eligible for Free Tier")) => (
            "this account is on AWS's Free plan, which launches only a few small types and no GPU".to_owned(),
            "upgrade to the paid plan in the Billing console, which keeps your credits; then `gcluster doctor` checks the GPU quota".to_owned(),
        ),
        "OptInRequired" | "PendingVerification" => (
            "the account is not yet allowed to do this".to_owned(),
            "follow AWS's message above, then run this again".to_owned(),
        ),
        "RequestLimitExceeded" | "Throttling" | "ThrottlingException" => (
            format!("AWS kept throttling {action}"),
            "wait a minute, then run this again".to_owned(),
        ),
        _ => (format!("AWS refused {action}"), String::new()),
    };
    let error = Error::failed(message).detail(format!("{code}: {}", error.message().unwrap_or_default()));
    if hint.is_empty() { error } else { error.hint(hint) }
}
