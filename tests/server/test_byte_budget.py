import asyncio

from keepwarm.server.probe import ByteBudget


async def test_bytes_in_flight_stay_under_the_limit_and_a_giant_goes_alone_in_its_turn():
    budget, flying, seen = ByteBudget(10), [], []

    async def fly(size):
        async with budget.taking(size):
            flying.append(size)
            seen.append(list(flying))
            await asyncio.sleep(0)
            flying.remove(size)

    await asyncio.gather(*map(fly, [4, 5, 6, 30, 1]))
    assert seen == [[4], [4, 5], [6], [30], [1]]
