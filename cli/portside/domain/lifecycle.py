"""The states that a sandbox passes through, from its first answer to its first start.

                        choose_engine             provision
    ONBOARDING_NO_ENGINE ---> ONBOARDING_ENGINE_CHOSEN ---> ONBOARDING_PROVISIONED
             |                          |                            |  finish_onboarding
    UNBUILT_NO_ENGINE    ---> UNBUILT_ENGINE_CHOSEN    ---> UNBUILT_PROVISIONED
                                                                     |  build
                                                                   BUILT

ONBOARDING: answers are still missing. UNBUILT: it has all its answers, and has never started.
NO_ENGINE: it will get the first engine that works. ENGINE_CHOSEN: its engine holds nothing of it yet.
PROVISIONED: its engine may hold its files, so only a move takes it to another.

Two facts are stored beside the state, because they also occur before BUILT: whether the user wants the agent to run,
and whether a change is under way. Only the properties of `Sandbox` combine them.
"""

from enum import StrEnum


class State(StrEnum):
    ONBOARDING_NO_ENGINE = "onboarding-no-engine"
    ONBOARDING_ENGINE_CHOSEN = "onboarding-engine-chosen"
    ONBOARDING_PROVISIONED = "onboarding-provisioned"
    UNBUILT_NO_ENGINE = "unbuilt-no-engine"
    UNBUILT_ENGINE_CHOSEN = "unbuilt-engine-chosen"
    UNBUILT_PROVISIONED = "unbuilt-provisioned"
    BUILT = "built"


# Each transition maps the states that it changes to their successors. It leaves every other state as it is.
Transition = dict[State, State]
CHOOSE_ENGINE: Transition = {
    State.ONBOARDING_NO_ENGINE: State.ONBOARDING_ENGINE_CHOSEN,
    State.UNBUILT_NO_ENGINE: State.UNBUILT_ENGINE_CHOSEN,
}
PROVISION: Transition = {
    State.ONBOARDING_ENGINE_CHOSEN: State.ONBOARDING_PROVISIONED,
    State.UNBUILT_ENGINE_CHOSEN: State.UNBUILT_PROVISIONED,
}
FINISH_ONBOARDING: Transition = {
    State.ONBOARDING_NO_ENGINE: State.UNBUILT_NO_ENGINE,
    State.ONBOARDING_ENGINE_CHOSEN: State.UNBUILT_ENGINE_CHOSEN,
    State.ONBOARDING_PROVISIONED: State.UNBUILT_PROVISIONED,
}
BUILD: Transition = {State.UNBUILT_PROVISIONED: State.BUILT}
