"""Every kind of request, and the summary that answers it. Decoding accepts no others."""

from typing import TypeAlias

from insitu.summaries.clusters.clusters_of import Clusters, ClustersOf
from insitu.summaries.counts import Counts, CountsOf
from insitu.summaries.logistic import Likelihood, LikelihoodOf
from insitu.summaries.moments import Moments
from insitu.summaries.moments_of import MomentsOf
from insitu.summaries.profile import Profile, ProfileOf
from insitu.summaries.trees.combinations import Combinations, CombinationsOf
from insitu.summaries.trees.node_counts import NodeCountsOf
from insitu.summaries.trees.sparse import NodeCounts
from insitu.summaries.trees.spread import Spreads, SpreadsOf

AnyRequest: TypeAlias = (
    MomentsOf | ProfileOf | CountsOf | ClustersOf | LikelihoodOf | SpreadsOf | NodeCountsOf | CombinationsOf
)

SUMMARY_OF: dict[type, type] = {
    MomentsOf: Moments,
    ProfileOf: Profile,
    CountsOf: Counts,
    ClustersOf: Clusters,
    LikelihoodOf: Likelihood,
    SpreadsOf: Spreads,
    NodeCountsOf: NodeCounts,
    CombinationsOf: Combinations,
}
