"""The methods of a result that ask about its rows: scores, clusters, explanations, paths and pictures."""

import os
from typing import Any, Unpack

import numpy as np

from mfpipe.api.keywords import ClusterKeywords, ExplainKeywords, ExploreKeywords, ResourceKeywords, ScoreKeywords
from mfpipe.api.messages import advice_in_python_words
from mfpipe.api.notebooks import python_monitor
from mfpipe.api.signatures import public, takes_options
from mfpipe.api.stores import Address
from mfpipe.io.sources import address_of
from mfpipe.pipeline.clustering import cluster
from mfpipe.pipeline.evaluate import evaluate
from mfpipe.pipeline.explaining import explain, path_between
from mfpipe.pipeline.export import whole_table
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.labelling import labels_of
from mfpipe.report.viewer import Viewer
from mfpipe.settings import ClusterOptions, ExplainOptions, ExploreOptions, Resources, ScoreOptions


class Analysis:
    _fitted: Fitted
    _source: Any  # The input, if it was in memory.

    @takes_options(ScoreOptions)
    def evaluate(self, labels: Any = None, **options: Unpack[ScoreKeywords]) -> dict[str, Any]:
        """Score the embedding, and say what is wrong with it.

        Parameters
        ----------
        labels : str, path or array of shape (n_rows,), optional
            A column, a key, a file, or one label for each row. Default: the fit's.

        Returns
        -------
        dict
            What `mfpipe evaluate --json` prints: `trustworthiness`, `continuity`, `findings` and more.

        Examples
        --------
        >>> result.evaluate()["trustworthiness"] > 0.9
        True
        """
        found = evaluate(
            self._fitted,
            labels_of(self._fitted, labels, self._source),
            ScoreOptions.parse(dict(options)),
            python_monitor(),
        )
        return advice_in_python_words(found.figures)

    @takes_options(ScoreOptions)
    def report(self, output: Address, labels: Any = None, *, new: Any = None, **options: Unpack[ScoreKeywords]) -> None:
        """Write a page about the embedding, or a picture of it.

        Parameters
        ----------
        output : path or URL
            An .html file for one page with the findings, or .png, .svg or .pdf for the picture alone.
        labels : str, path or array of shape (n_rows,), optional
            A column, a key, a file, or one label for each row. Default: the fit's.
        new : path, URL, array, sparse matrix, DataFrame or AnnData, optional
            Rows to place, and to draw over the fitted ones on the page's map.

        Examples
        --------
        >>> result.report("roll.png", labels=truth[:, 1] > 10)
        """
        from mfpipe.pipeline.reporting import report

        scoring = ScoreOptions.parse(dict(options))
        report(
            self._fitted,
            os.fspath(output),
            labels_of(self._fitted, labels, self._source),
            scoring,
            python_monitor(),
            new,
        )

    @takes_options(ClusterOptions, without=("name",))
    def cluster(
        self,
        labels: Any = None,
        *,
        output: Address | None = None,
        source: Any = None,
        **options: Unpack[ClusterKeywords],
    ) -> Any:
        """Find clusters in the neighbour graph. Outputs, pictures and new rows then have them too.

        Parameters
        ----------
        labels : str, path or array of shape (n_rows,), optional
            Labels for some rows, to spread to all in place of clusters. None, NaN, "" and -1 stand for no label.
        output : path or URL, optional
            A file to write the coordinates and clusters to. An .npy file gets the clusters alone.
        source : array, sparse matrix, DataFrame or AnnData, optional
            The input, if it was in memory, `fit_rows` sampled it, and the result has since been opened from a store.

        Returns
        -------
        ndarray of shape (n_rows,), or dict
            Each row's cluster, from 0 for the largest, or its label as text. With `output`, a summary instead.

        Examples
        --------
        >>> sorted(set(result.cluster(n_clusters=3).tolist()))
        [0, 1, 2]
        """
        known = None if labels is None else labels_of(self._fitted, labels, self._input(source))
        target = os.fspath(output) if output else None
        chosen = ClusterOptions.parse({**options, "labels": address_of(labels)})
        found, summary = cluster(self._fitted, chosen, python_monitor(), target, known, self._input(source))
        self._become(found)
        table = whole_table(found)
        return advice_in_python_words(summary) if output else np.concatenate(list(table.parts(table.named_clusters)))

    @takes_options(ExplainOptions, without=("name",))
    def explain(self, *, source: Any = None, **options: Unpack[ExplainKeywords]) -> dict[str, Any]:
        """List the input columns behind each axis and each cluster, with a few rows to look at.

        Parameters
        ----------
        source : path, URL, array, sparse matrix, DataFrame or AnnData, optional
            The input, if it is no longer where the fit found it.

        Returns
        -------
        dict
            What `mfpipe explain --json` prints: the `axes` and the `clusters`.

        Examples
        --------
        >>> result.explain(top=1)["axes"][1]["columns"][0]["column"]
        1
        """
        self._become(explain(self._fitted, ExplainOptions.parse(dict(options)), python_monitor(), self._input(source)))
        return dict(self._fitted.pointer["explanation"])

    @takes_options(Resources)
    def path_between(
        self, start: str | int, end: str | int, *, output: Address | None = None, **options: Unpack[ResourceKeywords]
    ) -> dict[str, Any]:
        """Find the rows along the shortest path through the neighbour graph.

        Parameters
        ----------
        start, end : str or int
            The ids of two rows, or their numbers if the input has no ids.
        output : path or URL, optional
            A file to write those rows' coordinates to.

        Returns
        -------
        dict
            The `length`, and of the rows on the way: their numbers as `rows`, their `ids` and their `distances`.

        Examples
        --------
        >>> rows_on_the_way = result.path_between(0, 1)["rows"]
        >>> rows_on_the_way[0], rows_on_the_way[-1]
        (0, 1)
        """
        resources, target = Resources.parse(dict(options)), os.fspath(output) if output else None
        return path_between(self._fitted, start, end, resources, python_monitor(), target)

    @public
    def plot(self, labels: Any = None) -> Any:
        """Draw every row along the first two axes. A notebook shows the figure, and `savefig` saves it.

        Parameters
        ----------
        labels : str, path or array of shape (n_rows,), optional
            A column, a key, a file, or one label for each row. Default: the fit's, or else any clusters.

        Returns
        -------
        matplotlib.figure.Figure
            The picture.

        Examples
        --------
        >>> result.plot(truth[:, 0]).savefig("roll.png")
        """
        from mfpipe.pipeline.reporting import figure

        return figure(self._fitted, labels_of(self._fitted, labels, self._source))

    @takes_options(ExploreOptions, without=("name", "workers", "scheduler"))
    def explore(self, labels: Any = None, **options: Unpack[ExploreKeywords]) -> Viewer:
        """Serve every row to the Embedding Atlas viewer, on 127.0.0.1.

        Parameters
        ----------
        labels : str, path or array of shape (n_rows,), optional
            A column, a key, a file, or one label for each row. Default: the fit's.

        Returns
        -------
        Viewer
            Open its `url` in a browser. It runs until its `close()`, or the end of a `with` block.

        Examples
        --------
        >>> with result.explore() as viewer:
        ...     viewer.url.startswith("http://127.0.0.1:")
        True
        """
        from mfpipe.pipeline.exploring import explore

        return explore(self._fitted, labels_of(self._fitted, labels, self._source), ExploreOptions.parse(dict(options)))

    def _input(self, given: Any) -> Any:
        return self._source if given is None else given

    def _become(self, fitted: Fitted) -> None:
        raise NotImplementedError
