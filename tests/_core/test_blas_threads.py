from threadpoolctl import threadpool_info, threadpool_limits

from jaxmk._core import one_blas_thread


def num_threads():
    return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


def test_scopes_that_overlap_as_in_two_threads_restore_the_limit():
    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert num_threads() == 1
        second.__exit__(None, None, None)
        assert num_threads() == 2
