//! AWS's failures, each with its next step. EC2's errors are untyped, so codes decide.

use std::error::Error as StdError;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use crate::error::{Error, Kind, chain};

const OWN_AUTHORITY: &str =
    "behind a proxy that inspects TLS, set AWS_CA_BUNDLE to the file with its certificate";

pub fn code<E: ProvideErrorMetadata>(error: &SdkError<E>) -> &str {
    error.code().unwrap_or_default()
}

/// The SDK cannot ask for the code, though the AWS CLI can.
pub fn needs_mfa(error: Error, profile: &str) -> Error {
    Error::failed(format!("the AWS profile {profile} needs an MFA code, which gcluster cannot ask for"))
        .details(error.details)
        .hint(format!(
            "run `eval \"$(aws configure export-credentials --profile {profile} --format env)\"`, then gcluster without a profile"
        ))
}

fn profile_flag(profile: Option<&str>) -> String {
    let profile = profile.map(str::to_owned).or_else(|| crate::names::variable("AWS_PROFILE"));
    profile.map(|profile| format!(" --profile {profile}")).unwrap_or_default()
}

pub fn credentials(error: &CredentialsError, profile: Option<&str>) -> Error {
    let (flag, cause) = (profile_flag(profile), chain(error));
    let lower = cause.to_lowercase();
    match error {
        CredentialsError::CredentialsNotLoaded(_) if flag.is_empty() => Error::new(
            Kind::Unavailable,
            "no AWS credentials were found",
        )
        .hint("run `aws configure`, `aws login` or `aws sso login`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        .hint("`gcluster start --local` runs a free cluster on Docker, with no account"),
        _ if lower.contains("sso") && lower.contains("token") => {
            Error::failed("your AWS SSO login has expired or is missing")
                .detail(cause)
                .hint(format!("run `aws sso login{flag}`, then run this again"))
        }
        _ if lower.contains("login token") || lower.contains("login/cache") => {
            Error::failed("your AWS login has expired or is missing")
                .detail(cause)
                .hint(format!("run `aws login{flag}`, then run this again"))
        }
        _ if lower.contains("certificate") => Error::failed("cannot get credentials from AWS").detail(cause).hint(OWN_AUTHORITY),
        _ => Error::failed("cannot get credentials from your AWS profile")
            .detail(cause)
            .hint(format!("check the profile with `aws sts get-caller-identity{flag}`")),
    }
}

/// `action` is the IAM name of the call, such as `ec2:RunInstances`.
pub fn explain<E>(action: &str, error: &SdkError<E>, profile: Option<&str>) -> Error
where
    E: ProvideErrorMetadata + StdError + 'static,
{
    let mut causes = std::iter::successors(Some(error as &(dyn StdError + 'static)), |&cause| cause.source());
    if let Some(cause) = causes.find_map(|cause| cause.downcast_ref::<CredentialsError>()) {
        return Error { kind: Kind::Failed, ..credentials(cause, profile) };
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
