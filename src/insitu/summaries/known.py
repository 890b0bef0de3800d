"""Every kind of request, and the summary that answers it. Decoding accepts no others."""

from typing import TypeAlias

from insitu.summaries.clusters.clusters_of import Clusters, ClustersOf
from insitu.summaries.counts import Counts, CountsOf
from insitu.summaries.logistic import Likelihood, LikelihoodOf
from insitu.summaries.moments import Moments
from insitu.summaries.moments_of import MomentsOf
from insitu.summaries.profile import Profile, ProfileOf

AnyRequest: TypeAlias = MomentsOf | ProfileOf | CountsOf | ClustersOf | LikelihoodOf

SUMMARY_OF: dict[type, type] = {
    MomentsOf: Moments,
    ProfileOf: Profile,
    CountsOf: Counts,
    ClustersOf: Clusters,
    LikelihoodOf: Likelihood,
}
