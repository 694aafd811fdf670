from threadpoolctl import threadpool_info, threadpool_limits

from calibrant.library.fitting import one_blas_thread


def test_overlapping_fits_leave_the_callers_blas_as_it_was():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}
